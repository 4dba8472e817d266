#pragma once

#include <nlohmann/json_fwd.hpp>
#include <optional>

#include "base/wording.h"
#include "data/model_files.h"
#include "options/option.h"

namespace ortrain {

struct SoundOptions {
    std::optional<int64_t> sample_rate;
    std::optional<double> max_seconds;

    Names given_flags() const;
};

void declare(OptionSet& set, SoundOptions& options);

/// Whisper's features. The window and the hop are in samples.
struct LogMelSettings {
    int64_t bands = 80;
    int64_t window = 400;
    int64_t hop = 160;
};

/// How a sound becomes the model's input, as a trained model records it.
struct SoundTransform {
    int64_t sample_rate = 0;
    int64_t length = 0;       ///< in samples, to which every sound is padded or cut. 0 leaves each its own
    bool normalizes = false;  ///< each sound to a mean of 0 and a variance of 1
    std::optional<LogMelSettings> log_mel;

    /// What preprocessor_config.json says, if that is about sound.
    static std::optional<SoundTransform> published(const ModelFiles& files);

    static SoundTransform from_json(const nlohmann::json& json);
    nlohmann::json to_json() const;
};

}  // namespace ortrain
