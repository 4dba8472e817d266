#include "formats/elements.h"

#include <array>
#include <cmath>
#include <cstring>
#include <limits>

namespace ortrain {
namespace {

/// Calls `visit` with a function that reads the i-th element after `start`, in its own type where C++ has it.
template <class Visitor>
auto with_reader(DType dtype, const std::byte* start, Visitor visit) {
    const auto as = [&]<class T>(T) {
        return visit([start](int64_t i) {
            T element;
            std::memcpy(&element, start + i * sizeof(T), sizeof(T));  // a mapped array may lie anywhere
            return element;
        });
    };
    switch (dtype) {
        case DType::F32: return as(float{});
        case DType::F64: return as(double{});
        case DType::I8: return as(int8_t{});
        case DType::I16: return as(int16_t{});
        case DType::I32: return as(int32_t{});
        case DType::I64: return as(int64_t{});
        case DType::Bool:
        case DType::U8: return as(uint8_t{});
        case DType::U16: return as(uint16_t{});
        case DType::U32: return as(uint32_t{});
        case DType::U64: return as(uint64_t{});
        default: return visit([=](int64_t i) { return load_number(dtype, start + i * 2); });
    }
}

template <class T, class Reader>
void write_as(Reader read, const Strided& from, std::byte* to) {
    const int64_t count = from.count;
    const int64_t stride = from.stride;
    T* elements = reinterpret_cast<T*>(to);
    // NOLINTNEXTLINE(bugprone-signed-char-misuse): an int8 is a number here
    for (int64_t i = 0; i < count; ++i) elements[i] = static_cast<T>(read(i * stride));
}

// The types that models take have loops of their own. Any other goes an element at a time.
template <class Reader>
void write(Reader read, const Strided& from, DType dtype, std::byte* to) {
    if (dtype == DType::F32) return write_as<float>(read, from, to);
    if (dtype == DType::I64) return write_as<int64_t>(read, from, to);
    if (dtype == DType::I32) return write_as<int32_t>(read, from, to);
    if (dtype == DType::U8) return write_as<uint8_t>(read, from, to);
    const int64_t width = size_of(dtype);
    for (int64_t i = 0; i < from.count; ++i, to += width) {
        const auto value = read(i * from.stride);
        if (is_float(dtype)) {
            store_number(dtype, to, static_cast<double>(value));
        } else if (dtype == DType::U64) {
            *reinterpret_cast<uint64_t*>(to) = static_cast<uint64_t>(+value);
        } else {
            store_integer(dtype, to, static_cast<int64_t>(+value));
        }
    }
}

// Quotients, not products with 1/255, so that they have the bits that NumPy and PyTorch give.
constexpr std::array<float, 256> pixel_values = [] {
    std::array<float, 256> values{};
    for (size_t i = 0; i < values.size(); ++i) values[i] = static_cast<float>(i) / 255;
    return values;
}();

ValueRange up_to(double largest) {
    return {-largest, std::nextafter(largest, std::numeric_limits<double>::infinity())};
}

}  // namespace

ValueRange value_range(DType dtype) {
    switch (dtype) {
        case DType::F64: return up_to(std::numeric_limits<double>::max());
        case DType::F32: return up_to(std::numeric_limits<float>::max());
        case DType::BF16: return up_to(0x1.fep127);
        case DType::F16: return up_to(65504);
        case DType::Bool: return {0, 2, true};
        default: break;
    }
    const double values = std::ldexp(1, 8 * static_cast<int>(size_of(dtype)));
    return is_unsigned(dtype) ? ValueRange{0, values, true} : ValueRange{-values / 2, values / 2, true};
}

std::optional<int64_t> first_outside(const Tensor& tensor, const ValueRange& range) {
    const bool check_whole = range.whole && is_float(tensor.dtype());
    const int64_t width = size_of(tensor.dtype());
    std::optional<int64_t> found;
    tensor.read_through([&](std::span<const std::byte> piece, int64_t offset) {
        if (found) return;
        found = with_reader(tensor.dtype(), piece.data(), [&](auto read) -> std::optional<int64_t> {
            for (int64_t i = 0, count = std::ssize(piece) / width; i < count; ++i) {
                const auto value = static_cast<double>(read(i));
                const bool inside = value >= range.least && value < range.limit &&
                                    (!check_whole || value == std::trunc(value));
                if (!inside && value != range.extra) return offset / width + i;
            }
            return std::nullopt;
        });
    });
    return found;
}

void convert_elements(const Strided& from, DType dtype, std::byte* to) {
    if (from.dtype == dtype && from.stride == 1) {
        std::memcpy(to, from.start, from.count * size_of(dtype));
    } else {
        with_reader(from.dtype, from.start, [&](auto read) { write(read, from, dtype, to); });
    }
}

void convert_pixels(const Strided& from, DType dtype, std::byte* to) {
    const auto* pixels = reinterpret_cast<const uint8_t*>(from.start);
    write([=](int64_t i) { return pixel_values[pixels[i]]; }, from, dtype, to);
}

}  // namespace ortrain
