#pragma once

#include <span>

#include "data/image_raster.h"

namespace ortrain {

/// More are refused before anything is allocated for them.
constexpr int64_t most_pixels = int64_t{1} << 27;

/// Whether it starts as an image does, in any format.
bool is_picture(std::span<const std::byte> file);

struct PictureFacts {
    ImageSize size;          ///< upright
    int64_t decoding_bytes;  ///< at most, for decode_picture()
};

/// Checks all that can be checked without decoding: the header, the end of a JPEG and the checksums of a PNG.
/// An Error gives the reason alone.
PictureFacts inspect_picture(std::span<const std::byte> file);

/// Upright as its EXIF data says, without alpha, and in grey if it was stored so or the transform has one
/// channel. A JPEG is reduced by 2, 4 or 8 as it is decoded, as long as it stays `at_least` so large.
Image decode_picture(std::span<const std::byte> file, ImageSize at_least, const ImageTransform& transform);

}  // namespace ortrain
