#pragma once

#include <span>

#include "formats/image_raster.h"

namespace ortrain {

/// More are refused before anything is allocated for them.
constexpr int64_t most_pixels = int64_t{1} << 27;

/// Whether it starts as an image does, in any format.
bool is_image(std::span<const std::byte> file);

struct ImageFacts {
    ImageSize size;                ///< upright
    int64_t decoding_bytes : 56;   ///< at most, for decode_image()
    bool has_16_bits : 1 = false;  ///< packed, since a data set has these facts of every file
};

/// Checks all that can be checked without decoding: the header, the end of a JPEG and the checksums of a PNG.
/// An Error gives the reason alone.
ImageFacts inspect_image(std::span<const std::byte> file);

struct ImageDecoding {
    ImageSize at_least;  ///< a JPEG is reduced by 2, 4 or 8 as it is decoded, as long as it stays so large
    bool grey = false;
    bool blends_alpha = true;   ///< or drops it
    bool keeps_16_bits = true;  ///< or their upper byte
};

/// Upright as its EXIF data says, without alpha, and in grey if it was stored so or that is asked for.
Image decode_image(std::span<const std::byte> file, ImageDecoding how);

}  // namespace ortrain
