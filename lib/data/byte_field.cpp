#include "data/byte_field.h"

#include <numeric>

#include "formats/elements.h"

namespace ortrain {
namespace {

Levels levels_of_stored(DType dtype, bool are_pixels) {
    std::array<uint8_t, 256> bytes{};
    std::iota(bytes.begin(), bytes.end(), 0);
    const Tensor values(dtype, {1, std::ssize(bytes)});
    const auto convert = are_pixels ? convert_pixels : convert_elements;
    convert({DType::U8, std::as_bytes(std::span(bytes)).data(), std::ssize(bytes), 1}, dtype,
            values.bytes().data());
    return {values};
}

}  // namespace

std::optional<ByteField> ByteField::of(const Field& field) {
    if (size_of(field.dtype()) == 1 || field.example_axis() != 0) return std::nullopt;
    Field bytes = field;
    bytes.spec_.dtype = DType::U8;
    bytes.pixels_ = false;
    if (!field.lazy_) {
        if (field.stored_.dtype() != DType::U8) return std::nullopt;
        return ByteField{std::move(bytes), levels_of_stored(field.dtype(), field.pixels_)};
    }
    const auto* array = dynamic_cast<const ByteArray*>(field.lazy_.get());
    bytes.lazy_ = array != nullptr ? array->bytes() : nullptr;
    if (!bytes.lazy_) return std::nullopt;
    return ByteField{std::move(bytes), array->levels()};
}

}  // namespace ortrain
