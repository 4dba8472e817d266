#include "data/encoders/sound_settings.h"

#include "base/damage.h"
#include "data/settings.h"
#include "formats/sound.h"

namespace ortrain {
namespace {

using Json = nlohmann::json;

bool is_sample_rate(int64_t rate) { return rate >= lowest_sample_rate && rate <= highest_sample_rate; }

int64_t parse_rate(const std::string& text) {
    if (const int64_t rate = positive_integer(text); is_sample_rate(rate)) return rate;
    throw bad_input("'{}' is not a rate from {} to {} Hz, such as 16000", text, lowest_sample_rate,
                    highest_sample_rate);
}

bool is_possible(const SoundTransform& sound) {
    constexpr int64_t most_bands = 512;
    constexpr int64_t longest_window = 1 << 13;
    if (!is_sample_rate(sound.sample_rate) || sound.length < 0 || sound.length > most_samples) return false;
    if (!sound.log_mel) return true;
    const auto [bands, window, hop] = *sound.log_mel;
    return bands >= 1 && bands <= most_bands && window >= 4 && window <= longest_window && window % 4 == 0 &&
           hop >= 1 && hop <= window && sound.length > window && sound.length / hop * bands <= most_samples;
}

/// What it leaves out is as in transformers.
SoundTransform from_config(const Json& config) {
    const std::string kind = config.value("feature_extractor_type", "Wav2Vec2FeatureExtractor");
    SoundTransform sound{.sample_rate = config.at("sampling_rate").get<int32_t>()};
    if (kind == "WhisperFeatureExtractor") {
        const LogMelSettings usual;
        sound.length = config.value("chunk_length", 30) * sound.sample_rate;
        sound.log_mel = {config.value("feature_size", usual.bands), config.value("n_fft", usual.window),
                         config.value("hop_length", usual.hop)};
    } else if (config.value("feature_size", 1) == 1 && !config.contains("num_mel_bins")) {
        sound.normalizes = config.value("do_normalize", kind == "Wav2Vec2FeatureExtractor");
    } else {
        throw unsupported(
            "the model takes the features of {}, and ortrain makes only samples and Whisper's; save the "
            "features in an .npz file",
            kind);
    }
    return sound;
}

}  // namespace

Names SoundOptions::given_flags() const {
    return those_given(
        {{"--sample-rate", sample_rate.has_value()}, {"--max-seconds", max_seconds.has_value()}});
}

// clang-format off
void declare(OptionSet& set, SoundOptions& options) {
    set.add("Sound", {
        single("--sample-rate", "HZ", "The sample rate that the model takes, where its files do not say", options.sample_rate, parse_rate),
        single("--max-seconds", "S", "Pad or cut every sound to this, where the model leaves it open",
               options.max_seconds, positive_number),
    });
}
// clang-format on

std::optional<SoundTransform> SoundTransform::published(const ModelFiles& files) {
    const bool is_apart = !files.find("preprocessor_config.json").empty();
    const char* name = is_apart ? "preprocessor_config.json" : "processor_config.json";
    const Json config = is_apart ? files.json(name) : files.json(name).value("feature_extractor", Json());
    if (!config.contains("sampling_rate")) return std::nullopt;
    std::string reason = "its sizes are impossible";
    try {
        if (const SoundTransform sound = from_config(config); is_possible(sound)) return sound;
    } catch (const Json::exception& failure) {
        reason = json_reason(failure);
    }
    throw bad_input("{} cannot be followed: {}; mend it, or move it away", files.find(name).string(), reason);
}

SoundTransform SoundTransform::from_json(const Json& json) {
    SoundTransform sound;
    json.at("sample_rate").get_to(sound.sample_rate);
    take(json, "length", sound.length);
    take(json, "normalize", sound.normalizes);
    if (json.contains("log_mel")) {
        const Json& mel = json.at("log_mel");
        sound.log_mel = {mel.at("bands").get<int64_t>(), mel.at("window").get<int64_t>(),
                         mel.at("hop").get<int64_t>()};
    }
    if (!is_possible(sound)) throw damaged_record("the sizes of its sounds are impossible");
    return sound;
}

Json SoundTransform::to_json() const {
    Json json{{"sample_rate", sample_rate}};
    if (length > 0) json["length"] = length;
    if (normalizes) json["normalize"] = true;
    if (log_mel)
        json["log_mel"] = {{"bands", log_mel->bands}, {"window", log_mel->window}, {"hop", log_mel->hop}};
    return json;
}

}  // namespace ortrain
