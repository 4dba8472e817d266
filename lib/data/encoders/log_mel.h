#pragma once

#include <span>
#include <vector>

#include "data/encoders/sound_settings.h"

namespace ortrain {

/// The log-mel spectrogram that Whisper reads (Radford et al., 2022).
class LogMel {
public:
    LogMel(LogMelSettings settings, int64_t sample_rate);

    /// [bands, length / hop], for the samples followed by silence up to that length. Threads may call it at
    /// once.
    std::vector<float> operator()(std::span<const float> samples, int64_t length) const;

private:
    /// A triangle over neighbouring frequencies.
    struct Filter {
        int64_t first = 0;
        std::vector<double> weights;
    };

    LogMelSettings settings_;
    std::vector<double> hann_;
    std::vector<Filter> filters_;
};

}  // namespace ortrain
