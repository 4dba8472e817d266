#pragma once

#include <span>

namespace ortrain {

/// The entry of the soxr plugin. It fills as much of `to` as the sound lasts, and returns null, or else why
/// it could not.
using Resampler = const char*(std::span<const float> from, double from_rate, std::span<float> to,
                              double to_rate);

}  // namespace ortrain
