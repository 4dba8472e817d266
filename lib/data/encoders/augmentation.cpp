#include "data/encoders/augmentation.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "formats/hash.h"

namespace ortrain {

double Draws::uniform() {
    return static_cast<double>(hash_of(std::array{row_, count_++}, seed_) >> 11) * 0x1p-53;
}

template <class Sample>
void Tint::apply(Raster<Sample>& image) const {
    if (saturation == 1 && brightness == 1) return;
    const auto of_colour = static_cast<float>(brightness * saturation);
    const auto of_grey = static_cast<float>(brightness * (1 - saturation));
    for (size_t at = 0; at < image.samples.size(); at += image.channels) {
        Sample* pixel = &image.samples[at];
        const float offset = of_grey * (image.channels == 1 ? *pixel : luma(pixel)) + 0.5F;
        for (Sample& level : std::span(pixel, image.channels))
            level = static_cast<Sample>(std::clamp<float>(of_colour * level + offset, 0, image.white));
    }
}

template void Tint::apply(Raster8&) const;
template void Tint::apply(Raster16&) const;

Viewpoint Viewpoint::drawn(const Augmentation& augmentation, const Selection& selection, int64_t row) {
    if (!selection.augmentation) return {};
    Draws draws(*selection.augmentation, row);
    Viewpoint view{.flipped = draws.uniform() < 0.5 && augmentation.flip};
    if (augmentation.crop) {
        const double area = draws.between(0.5, 1);
        const double aspect = std::pow(4.0 / 3, 2 * draws.uniform() - 1);
        view.height = std::min(std::sqrt(area / aspect), 1.0);
        view.width = std::min(std::sqrt(area * aspect), 1.0);
        view.down = draws.uniform();
        view.across = draws.uniform();
    }
    if (augmentation.colour) view.tint = Tint::drawn(draws);
    return view;
}

Crop Viewpoint::within(ImageSize whole) const {
    const auto part = [](double fraction, int64_t extent) {
        return std::llround(fraction * static_cast<double>(extent));
    };
    const ImageSize size{part(height, whole.height), part(width, whole.width)};
    return {part(down, whole.height - size.height), part(across, whole.width - size.width), size};
}

}  // namespace ortrain
