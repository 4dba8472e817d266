#include "formats/image_alpha.h"

#include <algorithm>
#include <cstdlib>

namespace ortrain {
namespace {

/// The steps in alpha between neighbouring pixels, summed by the shade of the more opaque of each pair.
struct Outline {
    int64_t all = 0;
    int64_t light = 0;
    int64_t dark = 0;
};

template <class Sample>
Outline outline_of(const Raster<Sample>& image) {
    constexpr uint32_t white = Raster<Sample>::white;
    constexpr uint32_t faint = white / 8;  // so near to a background, ink is hard to see
    const int64_t alpha = image.channels - 1;
    Outline outline;
    const auto add = [&](const Sample* a, const Sample* b) {
        const int step = std::abs(a[alpha] - b[alpha]);
        if (step == 0) return;
        const Sample* ink = a[alpha] > b[alpha] ? a : b;
        const uint32_t shade = alpha == 1 ? *ink : luma(ink);
        outline.all += step;
        if (shade > white - faint) outline.light += step;
        if (shade < faint) outline.dark += step;
    };
    for (int64_t y = 0; y < image.size.height; ++y) {
        const Sample* pixel = image.row(y);
        for (int64_t x = 0; x < image.size.width; ++x, pixel += image.channels) {
            if (x > 0) add(pixel, pixel - image.channels);
            if (y > 0) add(pixel, pixel - image.size.width * image.channels);
        }
    }
    return outline;
}

uint32_t background_for(const Outline& outline, uint32_t white) {
    const auto matters = [&](int64_t part) { return 4 * part > outline.all; };
    if (!matters(outline.light)) return white;
    return matters(outline.dark) ? (white + 1) / 2 : 0;
}

}  // namespace

template <class Sample>
Raster<Sample> blended(const Raster<Sample>& image) {
    constexpr uint32_t white = Raster<Sample>::white;
    const Outline outline = outline_of(image);
    const uint32_t background = background_for(outline, white);
    Raster<Sample> result(image.size, image.channels - 1);
    Sample* to = result.samples.data();
    for (size_t at = 0; at < image.samples.size(); at += image.channels) {
        const Sample* pixel = &image.samples[at];
        const uint32_t alpha = outline.all > 0 ? pixel[result.channels] : white;
        for (int64_t channel = 0; channel < result.channels; ++channel)
            *to++ = (pixel[channel] * alpha + background * (white - alpha) + white / 2) / white;
    }
    return result;
}

template Raster8 blended(const Raster8&);
template Raster16 blended(const Raster16&);

}  // namespace ortrain
