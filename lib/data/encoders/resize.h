#pragma once

#include "data/encoders/image_settings.h"

namespace ortrain {

struct Crop {
    int64_t top = 0;
    int64_t left = 0;
    ImageSize size;
};

/// Resizes the `source` of an image to `size`, and keeps the `window` of that.
struct Resizing {
    Crop source;
    ImageSize size;
    Crop window;
    Resample resample = Resample::Bilinear;

    /// What takes the source to the transform's size. One that is too small for a centre crop is enlarged.
    static Resizing of(Crop source, const ImageTransform& transform);
};

/// Through a filter that widens as the image shrinks. It rounds as Pillow does, and so gives the same bytes.
template <class Sample>
Raster<Sample> resized(const Raster<Sample>& image, const Resizing& resizing);

}  // namespace ortrain
