#pragma once

#include "data/byte_array.h"
#include "data/encoders/image_settings.h"
#include "data/spec.h"

namespace ortrain {

/// How one image lies in the model's input.
struct ImageLayout {
    enum class Order { Planes, Pixels, Grey, Flat };

    Order order;
    int64_t channels;
    ImageSize size;  ///< may be open

    /// Nothing where no image fits the shape. A flat one is a square, unless its size is `given`.
    static std::optional<ImageLayout> of(const Extents& shape, std::optional<ImageSize> given = {});

    Extents shape() const;

    /// Of one element, within an example.
    int64_t offset(int64_t channel, int64_t y, int64_t x) const {
        const int64_t pixel = y * size.width + x;
        return order == Order::Pixels ? pixel * channels + channel
                                      : channel * size.height * size.width + pixel;
    }
};

/// The image that one example's numbers stand for.
template <class Sample>
Raster<Sample> image_from(const Tensor& example, const ImageLayout& layout,
                          const Normalization& normalization);

/// Writes images of the layout's size as a model's input. A grey one fills every channel.
class ImageEncoder {
public:
    /// For floats, or for uint8, which is not normalized.
    ImageEncoder(ImageLayout layout, Normalization normalization, DType dtype);

    const ImageLayout& layout() const { return layout_; }
    DType dtype() const { return levels_.dtype(); }
    const Normalization& normalization() const { return normalization_; }

    /// What takes the bytes of the same encoder for uint8 to this one's values.
    Levels levels() const;

    void write(const Raster8& image, bool mirrored, std::byte* to) const;
    void write(const Raster16& image, bool mirrored, std::byte* to) const;

private:
    float value_of(float level, float white, int64_t channel) const;

    /// Stores `convert(sample, channel)` for each element.
    template <class Element, class Sample, class Convert>
    void spread(const Raster<Sample>& image, bool mirrored, Element* example, const Convert& convert) const;

    ImageLayout layout_;
    Normalization normalization_;
    Tensor levels_;  ///< what each of the 256 levels of each channel becomes
};

}  // namespace ortrain
