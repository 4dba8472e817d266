#pragma once

#include "formats/image_raster.h"

namespace ortrain {

/// An image whose last channel is alpha, over a background against which its outline shows: white, but black
/// for a white outline, and grey for one that has both. An alpha that is the same everywhere draws nothing,
/// and is dropped.
template <class Sample>
Raster<Sample> blended(const Raster<Sample>& image);

}  // namespace ortrain
