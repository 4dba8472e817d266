#pragma once

#include <cstdint>
#include <limits>
#include <variant>
#include <vector>

namespace ortrain {

struct ImageSize {
    int64_t height = 0;
    int64_t width = 0;

    bool operator==(const ImageSize&) const = default;
};

/// Rows of pixels, each of one sample for grey or three for red, green and blue. Straight from a decoder, it
/// may have one more.
template <class Sample>
struct Raster {
    static constexpr uint32_t white = std::numeric_limits<Sample>::max();

    Raster(ImageSize size, int64_t channels)
        : size(size), channels(channels), samples(size.height * size.width * channels) {}

    Sample* row(int64_t y) { return samples.data() + y * size.width * channels; }
    const Sample* row(int64_t y) const { return samples.data() + y * size.width * channels; }

    ImageSize size;
    int64_t channels;
    std::vector<Sample> samples;
};

using Raster8 = Raster<uint8_t>;
using Raster16 = Raster<uint16_t>;
using Image = std::variant<Raster8, Raster16>;

/// With the weights of ITU-R 601, rounded as Pillow rounds them.
template <class Sample>
Sample luma(const Sample* rgb) {
    return (rgb[0] * 19595U + rgb[1] * 38470U + rgb[2] * 7471U + 0x8000U) >> 16;
}

}  // namespace ortrain
