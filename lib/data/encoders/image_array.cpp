#include "data/encoders/image_array.h"

#include "formats/elements.h"

namespace ortrain {
namespace {

/// An array of uint8. Where its examples have no image's shape, each is one grey row.
class StoredImages : public ImageArray {
public:
    StoredImages(Field bytes, int64_t examples, const Normalization& normalization, DType dtype)
        : bytes_(std::move(bytes)),
          examples_(examples),
          encoder_(layout_of(bytes_.shape()), normalization, dtype) {}

    int64_t examples() const override { return examples_; }
    Extents shape() const override { return bytes_.shape(); }
    const ImageLayout& layout() const override { return encoder_.layout(); }
    int64_t cost() const override { return bytes_.example_bytes(); }

    std::shared_ptr<const ImageArray> with(const Normalization& normalization) const override {
        return std::make_shared<StoredImages>(bytes_, examples_, normalization, encoder_.dtype());
    }

    std::shared_ptr<const LazyArray> bytes() const override {
        return std::make_shared<StoredImages>(bytes_, examples_, encoder_.normalization(), DType::U8);
    }

    Levels levels() const override { return encoder_.levels(); }

    void write(int64_t row, const Selection&, DType dtype, std::byte* to) const override {
        ensure(dtype == encoder_.dtype(), "images keep the type of the input that they were read for");
        if (dtype == DType::U8 && !encoder_.normalization().bgr)
            return bytes_.gather({std::span(&row, 1)}, std::span(to, bytes_.example_bytes()));
        Raster8 image(layout().size, layout().channels);
        bytes_.gather({std::span(&row, 1)}, std::as_writable_bytes(std::span(image.samples)));
        if (layout().order == ImageLayout::Order::Planes && image.channels > 1) interleave(image);
        encoder_.write(image, false, to);
    }

private:
    static ImageLayout layout_of(const Extents& shape) {
        return ImageLayout::of(shape).value_or(
            ImageLayout{ImageLayout::Order::Flat, 1, {1, element_count(shape)}});
    }

    static void interleave(Raster8& image) {
        const std::vector<uint8_t> planes = image.samples;
        const uint8_t* from = planes.data();
        for (int64_t channel = 0; channel < image.channels; ++channel) {
            for (size_t at = channel; at < planes.size(); at += image.channels) image.samples[at] = *from++;
        }
    }

    Field bytes_;
    int64_t examples_;
    ImageEncoder encoder_;
};

}  // namespace

std::shared_ptr<const ImageArray> ImageArray::behind(const Field& field, const Dataset& data) {
    if (!is_float(field.dtype())) return nullptr;
    if (const auto lazy = data.lazy_arrays().find(field.array()); lazy != data.lazy_arrays().end())
        return std::dynamic_pointer_cast<const ImageArray>(lazy->second);
    const Tensor& stored = data.arrays().at(field.array());
    // Zeros and ones are a mask.
    if (stored.dtype() != DType::U8 || !first_outside(stored, value_range(DType::Bool))) return nullptr;
    Field bytes(data.source(), field.array(), stored, {field.name(), DType::U8, field.shape()},
                Field::Role::Input);
    return std::make_shared<StoredImages>(std::move(bytes), data.examples(), Normalization{}, field.dtype());
}

void check_normalization(const Normalization& normalization, const FieldSpec& input, int64_t channels) {
    if (!is_float(input.dtype) && input.dtype != DType::U8) {
        throw bad_input("'{}' is {}, but images are floats or uint8; export the model with such an input",
                        input.name, input.dtype);
    }
    if (input.dtype == DType::U8 && normalization != Normalization{} && normalization != Normalization::raw())
        throw bad_input("'{}' is uint8, and takes the bytes as they are; run it without --normalize",
                        input.name);
    if (normalization.suits(channels)) return;
    throw bad_input(
        "--normalize has numbers for {} channels, but '{}' has {}; give one for all, or one for each",
        std::max(normalization.mean.size(), normalization.deviation.size()), input.name, channels);
}

}  // namespace ortrain
