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

/// An ID3v2 tag has a header of ten bytes, which ends in the size of the rest, at seven bits a byte.
std::string_view after_id3_tags(std::string_view file) {
    constexpr size_t header = 10;
    while (file.size() >= header && file.starts_with("ID3")) {
        size_t size = 0;
        for (const char byte : file.substr(6, 4)) size = size << 7 | (byte & 0x7F);
        file.remove_prefix(std::min(header + size, file.size()));
    }
    return file;
}

/// LAME and its like state an MP3's length in the first frame, after its header and side information.
bool has_length_tag(std::string_view file) {
    const std::string_view start = after_id3_tags(file).substr(0, 4 + 32 + 4);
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
        if (info_.frames == SF_COUNT_MAX || (is_mpeg() && !has_length_tag(bytes.text())))
            count_frames(path, std::ssize(bytes.text()));
        if (info_.frames < 1) throw bad_input("it has no samples; remove it");
        if (is_too_long(info_.frames))
            throw bad_input("it has over {} samples; split it into clips", with_commas(most_samples));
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
    /// In a WAV file too.
    bool is_mpeg() const {
        const int codec = info_.format & SF_FORMAT_SUBMASK;
        return codec >= SF_FORMAT_MPEG_LAYER_I && codec <= SF_FORMAT_MPEG_LAYER_III;
    }

    bool is_too_long(int64_t frames) const { return frames > most_samples / info_.channels; }

    /// What was written to a pipe has no length in its header. libsndfile estimates an MP3's from its first
    /// frame, and reads no further than that.
    void count_frames(const fs::path& path, int64_t bytes) {
        const int64_t block_frames = divide_up(int64_t{1} << 14, int64_t{info_.channels});
        std::vector<float> block(block_frames * info_.channels);
        int64_t frames = 0;
        for (int64_t count = 1; count > 0 && !is_too_long(frames); frames += count)
            count = sf_readf_float(file_.get(), block.data(), block_frames);
        const int64_t unread = bytes - lseek(descriptor_, 0, SEEK_CUR);
        if (frames == info_.frames && unread > 2048 + bytes / 100)
            throw bad_input("it does not say how long it is; save it again");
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
    constexpr auto known = std::to_array<std::string_view>(
        {".aac", ".aif", ".aifc", ".aiff", ".amr",  ".ape", ".au",  ".caf", ".flac", ".m4a",  ".mka", ".mp2",
         ".mp3", ".oga", ".ogg",  ".opus", ".rf64", ".sph", ".w64", ".wav", ".wave", ".webm", ".wma", ".wv"});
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
