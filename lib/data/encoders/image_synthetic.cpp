#include "data/encoders/image_synthetic.h"

#include "data/encoders/image_settings.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>

namespace ortrain {
namespace {

// With these, the first layers of ResNets and MobileNets respond as their running statistics say.
constexpr double contrast = 0.28;
constexpr double colourfulness = 0.3;  // of a block, against its brightness
constexpr double coarseness = 0.3;     // a block's amplitude is its side to this power

/// One plane of blocks with sides of 1, 2, 4 and so on, added up.
std::vector<float> blocks(ImageSize size, std::mt19937& random) {
    std::vector<float> plane(size.height * size.width);
    for (int octave = 0; int64_t{1} << octave < std::max(size.height, size.width); ++octave) {
        const auto amplitude = static_cast<float>(std::pow(2, coarseness * octave));
        const int64_t shift = (int64_t{1} << octave) / 3;  // so that edges miss a model's strides
        std::vector<float> band(((size.width + shift) >> octave) + 1);
        for (int64_t y = 0; y < size.height; ++y) {
            if (y == 0 || (y + shift) % (int64_t{1} << octave) == 0) {
                for (float& block : band) block = amplitude * (static_cast<float>(random()) * 0x1p-31F - 1);
            }
            for (int64_t x = 0; x < size.width; ++x) plane[y * size.width + x] += band[(x + shift) >> octave];
        }
    }
    return plane;
}

}  // namespace

Raster8 synthetic_photo(ImageSize size, int64_t channels) {
    std::mt19937 random;
    Raster8 photo(size, channels);
    const std::vector<float> brightness = blocks(size, random);
    const auto count = static_cast<double>(brightness.size());
    for (int64_t channel = 0; channel < channels; ++channel) {
        std::vector<float> plane = blocks(size, random);
        for (size_t at = 0; at < plane.size(); ++at) plane[at] = brightness[at] + colourfulness * plane[at];
        const double mean = std::accumulate(plane.begin(), plane.end(), 0.0) / count;
        const double square = std::inner_product(plane.begin(), plane.end(), plane.begin(), 0.0) / count;
        const double gain = contrast / std::sqrt(std::max(square - mean * mean, 1e-9));
        const double grey = Normalization::imagenet().mean[channels == 1 ? 1 : channel];
        for (size_t at = 0; at < plane.size(); ++at) {
            const double pixel = std::clamp(grey + gain * (plane[at] - mean), 0.0, 1.0);
            photo.samples[at * channels + channel] = std::lround(Raster8::white * pixel);
        }
    }
    return photo;
}

}  // namespace ortrain
