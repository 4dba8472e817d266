#pragma once

#include <array>

#include "formats/image_raster.h"

/// What a decoder of images is asked for.
namespace ortrain {

/// More are refused before anything is allocated for them.
constexpr int64_t most_pixels = int64_t{1} << 27;

struct ImageDecoding {
    ImageSize at_least;  ///< a JPEG is reduced by 2, 4 or 8 as it is decoded, as long as it stays so large
    bool grey = false;
    bool blends_alpha = true;    ///< or drops it
    bool keeps_16_bits = true;   ///< or their upper byte
    bool keeps_indices = false;  ///< into a palette, in place of its colours
};

using Palette = std::vector<std::array<uint8_t, 3>>;

}  // namespace ortrain
