#pragma once

#include <string>

#include "formats/image_decoding.h"

/// Pixels to the bytes of a file.
namespace ortrain {

/// With a palette, the pixels are indices into it.
template <class Sample>
std::string encode_png(const Raster<Sample>& image, const Palette& palette = {});

std::string encode_jpeg(const Raster8& image);

}  // namespace ortrain
