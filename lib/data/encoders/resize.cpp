#include "data/encoders/resize.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>
#include <numeric>
#include <span>

namespace ortrain {
namespace {

/// Weights have this many bits after the point, which in 32 leaves room for a byte and a sign.
constexpr int precision = 22;
constexpr int32_t half = 1 << (precision - 1);

template <class Sample>
using Sum = std::conditional_t<sizeof(Sample) == 1, int32_t, int64_t>;

template <class Sample>
Sample to_sample(Sum<Sample> sum) {
    return std::clamp<Sum<Sample>>(sum >> precision, 0, Raster<Sample>::white);
}

double sinc(double x) { return x == 0 ? 1 : std::sin(std::numbers::pi * x) / (std::numbers::pi * x); }

/// How far from its centre a filter reaches.
double support_of(Resample resample) {
    if (resample == Resample::Lanczos) return 3;
    if (resample == Resample::Bicubic) return 2;
    return resample == Resample::Bilinear || resample == Resample::Hamming ? 1 : 0.5;
}

double height_of(Resample resample, double offset) {
    const double x = std::abs(offset);
    if (x > support_of(resample)) return 0;
    switch (resample) {
        case Resample::Bilinear: return 1 - x;
        case Resample::Bicubic:  // Keys's, with a = -0.5
            return x < 1 ? (1.5 * x - 2.5) * x * x + 1 : -0.5 * (((x - 5) * x + 8) * x - 4);
        case Resample::Lanczos: return sinc(x) * sinc(x / 3);
        case Resample::Hamming: return sinc(x) * (0.54 + 0.46 * std::cos(std::numbers::pi * x));
        case Resample::Box: return offset > -0.5 ? 1 : 0;
        case Resample::Nearest: break;
    }
    return 1;
}

/// Which inputs along one axis make an output, and how much of each.
struct Taps {
    int64_t first;
    std::span<const int32_t> weights;
};

class Filter {
public:
    /// For `count` of the outputs, from `first`.
    Filter(Resample resample, int64_t inputs, int64_t outputs, int64_t first, int64_t count) {
        const double scale = static_cast<double>(inputs) / static_cast<double>(outputs);
        if (resample == Resample::Nearest) {
            add_nearest(scale, inputs, first, count);
            return;
        }
        for (int64_t output = first; output < first + count; ++output) {
            const double centre = (static_cast<double>(output) + 0.5) * scale;
            const double widening = std::max(scale, 1.0);
            const double radius = support_of(resample) * widening;
            const int64_t start = std::max<int64_t>(std::llround(centre - radius), 0);
            std::vector<double> heights;
            for (int64_t input = start; input < std::min<int64_t>(std::llround(centre + radius), inputs);
                 ++input)
                heights.push_back(
                    height_of(resample, (static_cast<double>(input) - centre + 0.5) / widening));
            add(start, heights);
        }
    }

    int64_t size() const { return std::ssize(firsts_); }

    Taps operator[](int64_t output) const {
        return {firsts_[output], {weights_.data() + starts_[output], weights_.data() + starts_[output + 1]}};
    }

private:
    /// Pillow adds up its steps, and their rounding decides for a centre that lies between two inputs.
    void add_nearest(double scale, int64_t inputs, int64_t first, int64_t count) {
        double centre = scale / 2;
        for (int64_t output = 0; output < first + count; ++output, centre += scale) {
            if (output >= first) add(std::min(static_cast<int64_t>(centre), inputs - 1), std::array{1.0});
        }
    }

    void add(int64_t first, std::span<const double> heights) {
        const double total = std::accumulate(heights.begin(), heights.end(), 0.0);
        for (const double height : heights)
            weights_.push_back(static_cast<int32_t>(std::lround(height / total * (1 << precision))));
        firsts_.push_back(first);
        starts_.push_back(weights_.size());
    }

    std::vector<int64_t> firsts_;
    std::vector<size_t> starts_{0};
    std::vector<int32_t> weights_;
};

template <class Sample, int channels>
Raster<Sample> across(const Raster<Sample>& image, Crop crop, const Filter& filter) {
    const int64_t width = filter.size();
    Raster<Sample> result({crop.size.height, width}, channels);
    for (int64_t y = 0; y < crop.size.height; ++y) {
        const Sample* row = image.row(crop.top + y) + crop.left * channels;
        Sample* __restrict to = result.row(y);
        for (int64_t x = 0; x < width; ++x) {
            const Taps taps = filter[x];
            const Sample* from = row + taps.first * channels;
            std::array<Sum<Sample>, channels> sums{};
            for (const Sum<Sample> weight : taps.weights) {
                for (Sum<Sample>& sum : sums) sum += *from++ * weight;
            }
            for (const Sum<Sample> sum : sums) *to++ = to_sample<Sample>(sum + half);
        }
    }
    return result;
}

template <class Sample>
Raster<Sample> down(const Raster<Sample>& image, const Filter& filter) {
    Raster<Sample> result({filter.size(), image.size.width}, image.channels);
    std::vector<Sum<Sample>> sums(image.size.width * image.channels);
    for (int64_t y = 0; y < filter.size(); ++y) {
        const Taps taps = filter[y];
        std::ranges::fill(sums, half);
        for (int64_t input = taps.first; const Sum<Sample> weight : taps.weights) {
            const Sample* from = image.row(input++);
            for (Sum<Sample>& sum : sums) sum += *from++ * weight;
        }
        std::ranges::transform(sums, result.row(y), [](Sum<Sample> sum) { return to_sample<Sample>(sum); });
    }
    return result;
}

/// In proportion, and rounded down as torchvision does.
ImageSize with_shortest_edge(ImageSize size, int64_t edge) {
    const int64_t shortest = std::min(size.height, size.width);
    return {size.height * edge / shortest, size.width * edge / shortest};
}

ImageSize size_before(const CentreCrop& crop, ImageSize source) {
    if (crop.resize == CentreCrop::Resize::Stretch) return crop.size;
    if (crop.resize == CentreCrop::Resize::None) return source;
    return with_shortest_edge(source, std::min(crop.size.height, crop.size.width));
}

/// Enlarged in proportion, where it is smaller.
ImageSize covering(ImageSize size, ImageSize least) {
    if (size.height < least.height) size = {least.height, size.width * least.height / size.height};
    if (size.width < least.width) size = {size.height * least.width / size.width, least.width};
    return size;
}

}  // namespace

Resizing Resizing::of(Crop source, const ImageTransform& transform) {
    const ImageSize wanted = transform.size;
    if (!transform.crop) return {source, wanted, {.size = wanted}, transform.resample};
    const ImageSize size = covering(size_before(*transform.crop, source.size), wanted);
    const auto half_of = [&](int64_t margin) {
        return margin / 2 + (transform.crop->rounds_to_even && margin % 4 == 3 ? 1 : 0);
    };
    const Crop window{half_of(size.height - wanted.height), half_of(size.width - wanted.width), wanted};
    return {source, size, window, transform.resample};
}

template <class Sample>
Raster<Sample> resized(const Raster<Sample>& image, const Resizing& resizing) {
    const auto& [source, size, window, resample] = resizing;
    if (source.size == image.size && size == image.size && window.size == image.size) return image;
    const Filter columns(resample, source.size.width, size.width, window.left, window.size.width);
    const Filter rows(resample, source.size.height, size.height, window.top, window.size.height);
    return down((image.channels == 1 ? across<Sample, 1> : across<Sample, 3>)(image, source, columns), rows);
}

template Raster8 resized(const Raster8&, const Resizing&);
template Raster16 resized(const Raster16&, const Resizing&);

}  // namespace ortrain
