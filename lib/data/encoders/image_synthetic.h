#pragma once

#include "formats/image_raster.h"

namespace ortrain {

/// A stand-in for the photographs that models are trained on: random blocks of every size, with ImageNet's
/// mean, contrast and spectrum. It is the same each time.
Raster8 synthetic_photo(ImageSize size, int64_t channels);

}  // namespace ortrain
