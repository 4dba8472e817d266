#include "formats/resampler.h"

#include <soxr.h>

#include "base/plugin.h"

namespace ortrain {
namespace {

/// At the quality that librosa and the `datasets` package use.
const char* resample(std::span<const float> from, double from_rate, std::span<float> to, double to_rate) {
    const soxr_quality_spec_t quality = soxr_quality_spec(SOXR_HQ, 0);
    return soxr_oneshot(from_rate, to_rate, 1, from.data(), from.size(), nullptr, to.data(), to.size(),
                        nullptr, nullptr, &quality, nullptr);
}

static_assert(std::is_same_v<decltype(resample), Resampler>);

}  // namespace

ORTRAIN_PLUGIN_ENTRY(resample);

}  // namespace ortrain
