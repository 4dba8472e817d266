#pragma once

#include <bit>
#include <string_view>

#include "base/error.h"
#include "formats/image_decoding.h"

/// What the decoders of images share. Each is a class that refuses a bad header as it is made, and has
///
///     ImageSize size() const;            // as it is stored
///     Orientation orientation() const;
///     bool has_16_bits() const;
///     bool is_lossy() const;
///     int64_t bytes_per_pixel() const;   // that decoding takes
///     Palette palette() const;           // empty unless decode() can give its indices
///     void verify() const;               // all that can be checked without decoding
///     Image decode(const ImageDecoding&) const;  // with alpha, if that is to be blended
namespace ortrain::decoders {

using Bytes = std::string_view;

inline const uint8_t* unsigned_data(Bytes bytes) { return reinterpret_cast<const uint8_t*>(bytes.data()); }

/// Zero where it is past the end.
inline size_t number_at(Bytes bytes, size_t at, size_t size, std::endian order = std::endian::big) {
    size_t number = 0;
    for (size_t i = 0; i < size && at + size <= bytes.size(); ++i)
        number = number << 8 | unsigned_data(bytes)[at + (order == std::endian::big ? i : size - 1 - i)];
    return number;
}

inline Error cut_short() { return bad_input("it is cut short"); }

inline void check_size(ImageSize size) {
    if (size.height < 1 || size.width < 1) throw bad_input("it has no pixels");
    if (size.height > most_pixels / size.width)
        throw bad_input("it is {} x {}, and ortrain decodes at most {} pixels", size.width, size.height,
                        most_pixels);
}

/// What takes stored pixels to upright ones: first the flips, then the transposition.
struct Orientation {
    bool flip_x = false;
    bool flip_y = false;
    bool transpose = false;

    /// As TIFF and EXIF number them.
    static Orientation numbered(size_t code) {
        return {code == 2 || code == 3 || code == 7 || code == 8,
                code == 3 || code == 4 || code == 6 || code == 7, code >= 5 && code <= 8};
    }

    /// From EXIF's TIFF structure. One that is damaged turns nothing.
    static Orientation of(Bytes tiff) {
        const std::endian order = tiff.starts_with("II") ? std::endian::little : std::endian::big;
        const size_t directory = number_at(tiff, 4, 4, order);
        for (size_t entry = 0; entry < number_at(tiff, directory, 2, order); ++entry) {
            const size_t at = directory + 2 + 12 * entry;
            if (number_at(tiff, at, 2, order) != 0x0112) continue;
            return numbered(number_at(tiff, at + 8, 2, order));
        }
        return {};
    }

    bool turns() const { return flip_x || flip_y || transpose; }
    ImageSize turn(ImageSize size) const { return transpose ? ImageSize{size.width, size.height} : size; }

    template <class Sample>
    Raster<Sample> turn(const Raster<Sample>& stored) const {
        const auto [height, width] = stored.size;
        Raster<Sample> upright(turn(stored.size), stored.channels);
        for (int64_t y = 0; y < height; ++y) {
            const Sample* row = stored.row(flip_y ? height - 1 - y : y);
            for (int64_t x = 0; x < width; ++x) {
                Sample* to = upright.row(transpose ? x : y) + (transpose ? y : x) * stored.channels;
                const Sample* from = row + (flip_x ? width - 1 - x : x) * stored.channels;
                for (int64_t channel = 0; channel < stored.channels; ++channel) to[channel] = from[channel];
            }
        }
        return upright;
    }
};

}  // namespace ortrain::decoders
