#pragma once

#include <optional>

#include "graph/graph.h"

/// Reading an image between its pixels, as a weighted sum of those nearby.
namespace ortrain {

/// How a pixel's weight falls off with its distance.
struct Filter {
    std::optional<double> cubic;  ///< the parameter of Keys' cubic. Without it, the fall is linear
    Dim widening_top = 1;         ///< the fraction that it is stretched by, against aliasing
    Dim widening_bottom = 1;
};

/// The pixels that some points read along one axis. Both are [taps, points...].
struct Taps {
    Value indices;
    Value weights;

    /// With every index moved to the nearest pixel of the axis.
    Taps clamped(const Dim& extent) const;

    /// As clamped(), but what lay outside has no weight.
    Taps within(const Dim& extent) const;
};

/// The indices may lie outside the image. At a whole position, the gradient is that of the interval after it.
Taps taps_around(Value positions, const Filter& filter = {});

/// A single tap, at whole positions.
Taps taps_at(Value positions);

/// Each weighted pixel that the points read, as [taps, points..., channels]. `images` is [count, channels,
/// spatial...], `which` says in which of them a point lies, and there are taps for each spatial axis.
Value weighted_pixels(Value images, Value which, const std::vector<Taps>& taps);

/// Their sum: [points..., channels].
Value interpolate(Value images, Value which, const std::vector<Taps>& taps);

}  // namespace ortrain
