#include "data/encoders/sound_files.h"

#include <cmath>
#include <numeric>

#include "data/encoders/log_mel.h"
#include "data/words.h"
#include "formats/elements.h"
#include "formats/hash.h"
#include "formats/sound.h"

namespace ortrain {
namespace {

namespace fs = std::filesystem;

constexpr int64_t any = FieldSpec::any;

/// The files of one data set.
struct Sounds {
    fs::path folder;
    Names files;
    SoundTransform transform;
    std::vector<int32_t> lengths;      ///< in samples, once they are cut
    int64_t longest = 0;               ///< to which they are padded, unless a batch asks for less
    std::optional<int> ragged_length;  ///< among the data set's, if batches may ask

    int64_t hop() const { return transform.log_mel ? transform.log_mel->hop : 1; }
    double seconds(int64_t samples) const { return static_cast<double>(samples) / transform.sample_rate; }
};

/// An array with an axis of time.
class OverTime : public LazyArray {
public:
    OverTime(std::shared_ptr<const Sounds> source, Extents shape, int axis)
        : sounds(std::move(source)), shape_(std::move(shape)), axis_(axis) {
        shape_[axis] = sounds->longest / sounds->hop();
    }

    int64_t examples() const final { return std::ssize(sounds->files); }
    Extents shape() const final { return shape_; }

    std::vector<RaggedAxis> ragged_axes() const final {
        if (!sounds->ragged_length) return {};
        return {{axis_, *sounds->ragged_length}};
    }

    void write(int64_t row, const Selection& selection, DType dtype, std::byte* to) const final {
        const bool is_chosen = sounds->ragged_length && !selection.lengths.empty();
        const std::vector<float> values =
            values_of(row, is_chosen ? selection.lengths[*sounds->ragged_length] : sounds->longest);
        convert_elements(
            {DType::F32, reinterpret_cast<const std::byte*>(values.data()), std::ssize(values), 1}, dtype,
            to);
    }

protected:
    virtual std::vector<float> values_of(int64_t row, int64_t padded) const = 0;

    std::shared_ptr<const Sounds> sounds;

private:
    Extents shape_;
    int axis_;
};

/// As wav2vec2 has it.
void normalize(std::span<float> samples) {
    const auto count = static_cast<double>(samples.size());
    const double mean = std::accumulate(samples.begin(), samples.end(), 0.0) / count;
    double squares = 0;
    for (const float sample : samples) squares += (sample - mean) * (sample - mean);
    const double deviation = std::sqrt(squares / count + 1e-7);
    for (float& sample : samples) sample = static_cast<float>((sample - mean) / deviation);
}

class SoundArray final : public OverTime {
public:
    SoundArray(std::shared_ptr<const Sounds> source, Extents shape, int axis)
        : OverTime(std::move(source), std::move(shape), axis) {
        if (const auto& mel = sounds->transform.log_mel)
            log_mel_.emplace(*mel, sounds->transform.sample_rate);
    }

private:
    std::vector<float> values_of(int64_t row, int64_t padded) const override {
        std::vector<float> samples = decode(row);
        if (sounds->transform.normalizes) normalize(samples);
        if (log_mel_) return (*log_mel_)(samples, padded);
        samples.resize(padded);
        return samples;
    }

    std::vector<float> decode(int64_t row) const {
        const fs::path path = sounds->folder / sounds->files[row];
        try {
            return decode_sound(path, sounds->transform.sample_rate, sounds->lengths[row]);
        } catch (const Error& error) {
            throw error.within(path.string());
        }
    }

    std::optional<LogMel> log_mel_;
};

class SoundMask final : public OverTime {
public:
    explicit SoundMask(std::shared_ptr<const Sounds> source) : OverTime(std::move(source), {any}, 0) {}

private:
    std::vector<float> values_of(int64_t row, int64_t padded) const override {
        std::vector<float> mask(divide_up(int64_t{sounds->lengths[row]}, sounds->hop()), 1);
        mask.resize(padded / sounds->hop());
        return mask;
    }
};

bool is_mask(const FieldSpec& input) {
    return input.shape.size() == 1 && input.name.find("mask") != std::string::npos;
}

FieldSpec sound_input(const Reading& reading) {
    std::vector<FieldSpec> inputs = reading.inputs();
    std::erase_if(inputs, is_mask);
    if (inputs.size() == 1 && is_float(inputs.front().dtype)) return inputs.front();
    Names names;
    for (const FieldSpec& input : inputs) names.push_back(input.name);
    throw bad_input(
        "sounds fill one input of floats and its mask, but the model takes {}; save an array for each input "
        "in an .npz file",
        listed(names));
}

/// Samples lie along the one axis whose extent is not 1. Features have their bands first.
int time_axis(const FieldSpec& input, const SoundTransform& transform) {
    const Extents& shape = input.shape;
    if (const auto& mel = transform.log_mel) {
        if (shape.size() == 2 && (shape[0] == any || shape[0] == mel->bands)) return 1;
        throw bad_input(
            "the model's files describe {} mel bands, but '{}' takes {}; put its own "
            "preprocessor_config.json beside it",
            mel->bands, input.name, format_wanted(shape));
    }
    const auto is_long = [](int64_t extent) { return extent != 1; };
    if (std::ranges::count_if(shape, is_long) == 1)
        return static_cast<int>(std::ranges::find_if(shape, is_long) - shape.begin());
    throw bad_input(
        "it holds sounds, but '{}' takes {}, which is no row of samples; put Whisper's "
        "preprocessor_config.json "
        "beside the model, or save its features in an .npz file",
        input.name, format_wanted(shape));
}

/// From the flags, then the model's record, then the files beside it.
SoundTransform settle_transform(Reading& reading) {
    const DataOptions& options = reading.options;
    std::optional<SoundTransform> known = reading.settled.sound;
    if (!known) known = SoundTransform::published(reading.needs.files);
    if (!known && !options.sample_rate)
        throw bad_input(
            "nothing says at which rate the model takes sound; add --sample-rate HZ, such as 16000");
    SoundTransform transform = known.value_or(SoundTransform{.sample_rate = options.sample_rate.value_or(0)});
    if (options.sample_rate.value_or(transform.sample_rate) != transform.sample_rate) {
        throw bad_input(
            "--sample-rate is {}, but the model takes {} Hz; leave it out, since each file is resampled from "
            "its own rate",
            *options.sample_rate, transform.sample_rate);
    }
    return transform;
}

/// The model's own, or else that of --max-seconds.
void settle_length(int64_t extent, Sounds& sounds, const Reading& reading) {
    SoundTransform& transform = sounds.transform;
    if (extent != any && !transform.log_mel) transform.length = extent;
    const std::optional<double> seconds = reading.options.max_seconds;
    if (!seconds) return;
    const double samples = std::round(*seconds * static_cast<double>(transform.sample_rate));
    if (samples < 1 || samples > most_samples)
        throw bad_input("--max-seconds {} is {} samples; choose from 1 to {}", *seconds, samples,
                        most_samples);
    if ((extent != any || transform.log_mel) && samples != static_cast<double>(transform.length)) {
        throw bad_input("the model takes {:g} s, which --max-seconds cannot change; leave it out",
                        sounds.seconds(transform.length));
    }
    transform.length = static_cast<int64_t>(samples);
}

/// From the headers alone.
void measure(Sounds& sounds, Reading& reading) {
    Contents& contents = reading.contents;
    const int64_t rate = sounds.transform.sample_rate;
    std::vector<SoundFacts> facts(sounds.files.size());
    sounds.lengths.resize(facts.size());
    in_parallel(std::ssize(facts), reading.options.threads, [&](int64_t row) {
        try {
            facts[row] = inspect_sound(sounds.folder / sounds.files[row]);
            sounds.lengths[row] = static_cast<int32_t>(facts[row].length_at(rate));
        } catch (const Error& error) {
            throw error.within(contents.place_of(row));
        }
    });
    contents.lazy_hash = hash_of(facts, contents.lazy_hash);
    for (const std::string& file : sounds.files) {
        contents.lazy_hash = hash_of(file, contents.lazy_hash);
        contents.lazy_bytes += sizeof(std::string) + file.size() + sizeof(SoundFacts);
    }
    contents.lazy_bytes += 2 * sizeof(float) * std::ranges::max(facts, {}, &SoundFacts::frames).frames;
    if (const int64_t others = std::ssize(facts) - std::ranges::count(facts, rate, &SoundFacts::rate);
        others > 0)
        reading.note("{} of {} sounds are resampled to {} Hz", others, facts.size(), rate);
}

/// With no mask, padding changes a model's answer. So it must not depend on the batch.
void settle_common_length(Sounds& sounds, Reading& reading) {
    const auto [shortest, longest] = std::ranges::minmax(sounds.lengths);
    if (reading.use == DataUse::HeldOut && shortest == longest) return;
    if (reading.use == DataUse::HeldOut) {
        throw bad_input(
            "the model takes no mask, so its answers depend on how far the sounds are padded; give the "
            "length "
            "that it was trained on with --max-seconds, such as --max-seconds {}",
            std::ceil(sounds.seconds(longest)));
    }
    sounds.transform.length = longest;
    if (shortest != longest) {
        reading.note(
            "the model takes no mask, so every sound is padded to {:g} s; --max-seconds sets another length",
            sounds.seconds(longest));
    }
}

/// A transcript would no longer match a sound that is cut.
void cut_to_length(Sounds& sounds, Reading& reading) {
    const int64_t most = sounds.transform.length;
    int64_t cut = 0;
    for (int64_t row = 0; row < std::ssize(sounds.lengths); ++row) {
        int32_t& length = sounds.lengths[row];
        if (length <= most) continue;
        if (reading.needs.transcribes) {
            throw bad_input("{} lasts {:g} s, but the model takes {:g} s; split it into clips, or drop it",
                            reading.contents.place_of(row), sounds.seconds(length), sounds.seconds(most));
        }
        length = static_cast<int32_t>(most);
        ++cut;
    }
    if (cut > 0)
        reading.warn("{} of {} sounds are cut to their first {:g} s", cut, sounds.lengths.size(),
                     sounds.seconds(most));
}

void settle_padding(Sounds& sounds, Reading& reading) {
    const bool may_pad = reading.needs.transcribes || std::ranges::any_of(reading.inputs(), is_mask);
    if (sounds.transform.length == 0 && !may_pad) settle_common_length(sounds, reading);
    if (sounds.transform.length > 0) cut_to_length(sounds, reading);
    const auto [shortest, longest] = std::ranges::minmax(sounds.lengths);
    sounds.longest = std::max<int64_t>(longest, sounds.transform.length);
    if (sounds.transform.length > 0 || shortest == longest) return;
    sounds.ragged_length = static_cast<int>(reading.contents.lengths.size());
    reading.contents.lengths.push_back(sounds.lengths);
}

}  // namespace

void encode_sound_files(const fs::path& folder, Reading& reading) {
    reading.use_flags<SoundOptions>();
    Contents& contents = reading.contents;
    const FieldSpec input = sound_input(reading);
    const auto sounds = std::make_shared<Sounds>(folder, contents.files, settle_transform(reading));
    const int axis = time_axis(input, sounds->transform);
    settle_length(input.shape[axis], *sounds, reading);
    measure(*sounds, reading);
    settle_padding(*sounds, reading);
    reading.settled.sound = sounds->transform;

    Extents shape = input.shape;
    if (const auto& mel = sounds->transform.log_mel) shape.front() = mel->bands;
    const auto array = std::make_shared<SoundArray>(sounds, shape, axis);
    contents.lazy_bytes += (sounds->longest + element_count(array->shape())) * sizeof(float);
    contents.lazy[input.name] = array;
    for (const FieldSpec& other : reading.inputs()) {
        if (is_mask(other)) contents.lazy[other.name] = std::make_shared<SoundMask>(sounds);
    }
}

}  // namespace ortrain
