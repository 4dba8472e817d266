#pragma once

#include <span>

#include "formats/image_decoding.h"

namespace ortrain {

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

/// Upright as its EXIF data says, without alpha, and in grey if it was stored so or that is asked for.
Image decode_image(std::span<const std::byte> file, ImageDecoding how);

/// The numbers that a file holds, for an image that is no picture, such as a mask.
struct StoredImage {
    Image pixels;  ///< upright, with alpha if it has that. Indices, where there is a palette
    Palette palette;
    bool is_lossy = false;
};

StoredImage decode_as_stored(std::span<const std::byte> file);

}  // namespace ortrain
