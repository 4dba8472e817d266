#pragma once

#include "data/encoders/resize.h"
#include "data/spec.h"

/// The random choices that --augment makes. Each depends on the seed and the row alone, so an image and its
/// target can make them apart.
namespace ortrain {

class Draws {
public:
    Draws(uint64_t seed, int64_t row) : seed_(seed), row_(row) {}

    /// From 0 up to 1.
    double uniform();
    double between(double low, double high) { return low + (high - low) * uniform(); }
    int64_t below(int64_t count) { return static_cast<int64_t>(uniform() * static_cast<double>(count)); }

private:
    uint64_t seed_;
    int64_t row_;
    int64_t count_ = 0;
};

/// Factors on an image's colours.
struct Tint {
    double saturation = 1;
    double brightness = 1;

    static Tint drawn(Draws& draws) { return {draws.between(0.3, 1.7), draws.between(0.6, 1.4)}; }

    template <class Sample>
    void apply(Raster<Sample>& image) const;
};

/// The part of an image that an example shows, in fractions of its sides.
struct Viewpoint {
    double height = 1;
    double width = 1;
    double down = 0;  ///< of the room that is left
    double across = 0;
    bool flipped = false;
    Tint tint;

    /// All of it, where the selection has no seed.
    static Viewpoint drawn(const Augmentation& augmentation, const Selection& selection, int64_t row);

    Crop within(ImageSize whole) const;
};

}  // namespace ortrain
