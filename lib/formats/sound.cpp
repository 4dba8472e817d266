#include "formats/sound.h"

#include <fcntl.h>
#include <sndfile.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <future>
#include <mutex>
#include <numeric>

#include "base/error.h"
#include "base/files.h"
#include "base/plugin.h"
#include "base/sizes.h"
#include "base/wording.h"
#include "formats/resampler.h"
#include "text/unicode.h"

namespace ortrain {
namespace {

namespace fs = std::filesystem;

Error lacks_length() { return bad_input("it does not say how long it is; save it again"); }

/// LAME and its like state an MP3's length in the first frame.
bool has_length_tag(std::string_view file) {
    const std::string_view start = file.substr(0, 1 << 14);
    return start.find("Xing") != std::string_view::npos || start.find("Info") != std::string_view::npos;
}

class SoundFile {
public:
    explicit SoundFile(const fs::path& path) {
        const MappedFile bytes(path);
        if (const auto why = failed_download(bytes.text())) throw bad_input("{}", *why);
        open(path);
        if (info_.samplerate < lowest_sample_rate || info_.samplerate > highest_sample_rate)
            throw bad_input("its sample rate is {} Hz; resample it", info_.samplerate);
        if (info_.frames < 1) throw bad_input("it has no samples; remove it");
        if (info_.frames == SF_COUNT_MAX) throw lacks_length();
        if (info_.frames > most_samples / info_.channels)
            throw bad_input("it has over {} samples; split it into clips", with_commas(most_samples));
        if (is_mp3() && !has_length_tag(bytes.text())) count_frames(path, std::ssize(bytes.text()));
    }

    SoundFacts facts() const { return {info_.frames, info_.samplerate}; }

    std::vector<float> read_mono(int64_t frames) {
        const int64_t channels = info_.channels;
        const int64_t block_frames = divide_up(int64_t{1} << 14, channels);
        std::vector<float> block(block_frames * channels);
        std::vector<float> mono;
        while (std::ssize(mono) < frames) {
            const int64_t wanted = std::min(block_frames, frames - std::ssize(mono));
            const int64_t count = sf_readf_float(file_.get(), block.data(), wanted);
            if (count <= 0) break;
            for (auto frame = block.begin(); frame != block.begin() + count * channels; frame += channels)
                mono.push_back(std::accumulate(frame, frame + channels, 0.0F) / static_cast<float>(channels));
        }
        if (std::ssize(mono) < frames)
            throw bad_input("it breaks off after {} of its {} samples; replace it", mono.size(),
                            info_.frames);
        if (!std::ranges::all_of(mono, [](float sample) { return std::isfinite(sample); }))
            throw bad_input("a sample is NaN or infinite; replace it");
        return mono;
    }

private:
    bool is_mp3() const { return (info_.format & SF_FORMAT_TYPEMASK) == SF_FORMAT_MPEG; }

    /// libsndfile estimates the length of such an MP3 from its first frame, and reads no further than that.
    void count_frames(const fs::path& path, int64_t bytes) {
        constexpr int64_t block_frames = 1 << 13;
        std::vector<float> block(block_frames * info_.channels);
        int64_t frames = 0;
        while (const int64_t count = sf_readf_float(file_.get(), block.data(), block_frames)) frames += count;
        const int64_t unread = bytes - lseek(descriptor_, 0, SEEK_CUR);
        if (frames == 0 || (frames == info_.frames && unread > 2048 + bytes / 100)) throw lacks_length();
        open(path);
        info_.frames = frames;
    }

    void open(const fs::path& path) {
        static std::mutex opening;  // libsndfile keeps the reason for a failure in a global
        const std::scoped_lock lock(opening);
        info_ = {};
        descriptor_ = ::open(path.c_str(), O_RDONLY | O_CLOEXEC);
        file_.reset(sf_open_fd(descriptor_, SFM_READ, &info_, SF_TRUE));
        if (file_) return;
        std::string_view reason = sf_strerror(nullptr);
        if (reason.ends_with('.')) reason.remove_suffix(1);
        throw bad_input("it is no sound that ortrain can read ({}); save it as WAV, FLAC, Ogg or MP3",
                        reason);
    }

    struct Close {
        void operator()(SNDFILE* file) const { sf_close(file); }
    };

    SF_INFO info_{};
    int descriptor_ = -1;  ///< which the file owns
    std::unique_ptr<SNDFILE, Close> file_;
};

/// OpenMP may pin the thread that loads it, so that is one of its own.
Resampler& resampler() {
    static Resampler& loaded = std::async(std::launch::async, load_plugin<Resampler>, "soxr").get();
    return loaded;
}

}  // namespace

bool has_sound_extension(const fs::path& path) {
    constexpr std::array<std::string_view, 17> known{".wav", ".flac", ".ogg",  ".oga", ".opus", ".mp3",
                                                     ".aif", ".aiff", ".aifc", ".au",  ".caf",  ".sph",
                                                     ".w64", ".m4a",  ".aac",  ".wma", ".amr"};
    const std::string extension = text::with_replacement_characters(path.extension().string());
    return std::ranges::count(known, text::lowercase(extension)) > 0;
}

int64_t SoundFacts::length_at(int64_t other_rate) const {
    const int64_t length = divide_up(frames * other_rate, rate);
    if (length <= most_samples) return length;
    throw bad_input("at {} Hz it has over {} samples; split it into clips", other_rate,
                    with_commas(most_samples));
}

SoundFacts inspect_sound(const fs::path& path) { return SoundFile(path).facts(); }

std::vector<float> decode_sound(const fs::path& path, int64_t rate, int64_t most) {
    SoundFile file(path);
    const SoundFacts facts = file.facts();
    const int64_t length = std::min(most, facts.length_at(rate));
    if (facts.rate == rate) return file.read_mono(length);

    constexpr int64_t filter_reach = 1024;  // in samples at the lower rate
    const int64_t needed = divide_up((length + filter_reach) * facts.rate, rate) + filter_reach;
    const std::vector<float> stored = file.read_mono(std::min(needed, facts.frames));
    std::vector<float> samples(length);
    if (const char* why =
            resampler()(stored, static_cast<double>(facts.rate), samples, static_cast<double>(rate)))
        throw bad_input("it cannot be resampled to {} Hz ({}); save it at that rate", rate, why);
    return samples;
}

}  // namespace ortrain
