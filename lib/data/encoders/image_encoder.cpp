#include "data/encoders/image_encoder.h"

#include <cmath>

#include "formats/elements.h"

namespace ortrain {

std::optional<ImageLayout> ImageLayout::of(const Extents& shape, std::optional<ImageSize> given) {
    using enum Order;
    const auto is_channels = [](int64_t extent) { return extent == 1 || extent == 3; };
    if (shape.size() == 3 && is_channels(shape[0])) return {{Planes, shape[0], {shape[1], shape[2]}}};
    if (shape.size() == 3 && is_channels(shape[2])) return {{Pixels, shape[2], {shape[0], shape[1]}}};
    if (shape.size() == 3 && shape[0] == FieldSpec::any) return {{Planes, 3, {shape[1], shape[2]}}};
    if (shape.size() == 2) return {{Grey, 1, {shape[0], shape[1]}}};
    if (shape.size() == 1 && shape[0] != FieldSpec::any) {
        const int64_t side = std::llround(std::sqrt(shape[0]));
        const ImageSize size = given.value_or(ImageSize{side, side});
        if (checked_multiply(size.height, size.width) == shape[0]) return {{Flat, 1, size}};
    }
    return std::nullopt;
}

Extents ImageLayout::shape() const {
    if (order == Order::Planes) return {channels, size.height, size.width};
    if (order == Order::Pixels) return {size.height, size.width, channels};
    return order == Order::Grey ? Extents{size.height, size.width} : Extents{size.height * size.width};
}

template <class Sample>
Raster<Sample> image_from(const Tensor& example, const ImageLayout& layout,
                          const Normalization& normalization) {
    const Tensor floats = example.cast(DType::F32);
    const std::span values = floats.elements<const float>();
    Raster<Sample> image(layout.size, layout.channels);
    Sample* to = image.row(0);
    for (int64_t y = 0; y < layout.size.height; ++y) {
        for (int64_t x = 0; x < layout.size.width; ++x) {
            for (int64_t colour = 0; colour < layout.channels; ++colour) {
                const int64_t channel = normalization.bgr ? layout.channels - 1 - colour : colour;
                *to++ = std::lround(image.white *
                                    normalization.pixel_of(values[layout.offset(channel, y, x)], channel));
            }
        }
    }
    return image;
}

template Raster8 image_from(const Tensor&, const ImageLayout&, const Normalization&);
template Raster16 image_from(const Tensor&, const ImageLayout&, const Normalization&);

ImageEncoder::ImageEncoder(ImageLayout layout, Normalization normalization, DType dtype)
    : layout_(layout), normalization_(std::move(normalization)), levels_(dtype, {layout.channels, 256}) {
    for (int64_t at = 0; at < levels_.size(); ++at)
        levels_.set_number(at, value_of(static_cast<float>(at % 256), Raster8::white, at / 256));
}

Levels ImageEncoder::levels() const {
    return {levels_,
            layout_.order == ImageLayout::Order::Pixels ? 1 : layout_.size.height * layout_.size.width};
}

// In float32 and in this order, as torchvision does.
float ImageEncoder::value_of(float level, float white, int64_t channel) const {
    if (!is_float(dtype())) return std::round(level / (white / Raster8::white));
    const auto of_channel = [&](const std::vector<double>& numbers) {
        return static_cast<float>(numbers[numbers.size() > 1 ? channel : 0]);
    };
    const float pixel = level / static_cast<float>(white / normalization_.white);
    return (pixel - of_channel(normalization_.mean)) / of_channel(normalization_.deviation);
}

template <class Element, class Sample, class Convert>
void ImageEncoder::spread(const Raster<Sample>& image, bool mirrored, Element* example,
                          const Convert& convert) const {
    const auto [height, width] = image.size;
    const bool interleaved = layout_.order == ImageLayout::Order::Pixels;
    const int64_t stride = interleaved ? layout_.channels : 1;
    const int64_t step = mirrored ? -image.channels : image.channels;
    for (int64_t channel = 0; channel < layout_.channels; ++channel) {
        const int64_t colour =
            (normalization_.bgr ? layout_.channels - 1 - channel : channel) % image.channels;
        Element* plane = example + channel * (interleaved ? 1 : height * width);
        for (int64_t y = 0; y < height; ++y) {
            const Sample* from = image.row(y) + (mirrored ? width - 1 : 0) * image.channels + colour;
            Element* to = plane + y * width * stride;
            for (int64_t x = 0; x < width; ++x) to[x * stride] = convert(from[x * step], channel);
        }
    }
}

void ImageEncoder::write(const Raster8& image, bool mirrored, std::byte* to) const {
    const auto look_up = [&]<class Bits>(Bits) {
        const auto* levels = reinterpret_cast<const Bits*>(levels_.bytes().data());
        spread(image, mirrored, reinterpret_cast<Bits*>(to),
               [levels](uint8_t level, int64_t channel) { return levels[channel * 256 + level]; });
    };
    switch (size_of(dtype())) {
        case 1: return look_up(uint8_t{});
        case 2: return look_up(uint16_t{});
        case 4: return look_up(uint32_t{});
        default: return look_up(uint64_t{});
    }
}

void ImageEncoder::write(const Raster16& image, bool mirrored, std::byte* to) const {
    std::vector<float> values(element_count(layout_.shape()));
    spread(image, mirrored, values.data(),
           [&](uint16_t level, int64_t channel) { return value_of(level, Raster16::white, channel); });
    convert_elements({DType::F32, reinterpret_cast<const std::byte*>(values.data()), std::ssize(values), 1},
                     dtype(), to);
}

}  // namespace ortrain
