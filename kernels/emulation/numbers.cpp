#include "kernels/emulation/numbers.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>

#include "kernels/emulation/device/builtins.h"

namespace ortrain::emulation {
namespace {

/// To 11 significant bits, as a tensor core takes a float32.
double rounded_to_tf32(double value) {
    if (!std::isfinite(value)) return value;
    return std::bit_cast<float>((std::bit_cast<uint32_t>(static_cast<float>(value)) + 0x1000) & ~0x1fffU);
}

unsigned short rounded_bits(DType dtype, float value) {
    unsigned short bits = 0;
    store_number(dtype, reinterpret_cast<std::byte*>(&bits), value);
    return bits;
}

}  // namespace

std::vector<double> read_numbers(DType dtype, const Range& range, bool as_tf32) {
    const int64_t size = size_of(dtype);
    std::vector<double> numbers(range.bytes / size);
    const auto* element = static_cast<const std::byte*>(range.first);
    for (double& number : numbers) {
        number = load_number(dtype, std::exchange(element, element + size));
        if (as_tf32) number = rounded_to_tf32(number);
    }
    return numbers;
}

double read_scale(DType dtype, const void* scale) {
    require(scale != nullptr && space_of({scale, size_of(dtype)}) != Space::Device,
            "alpha and beta must be the host's");
    return load_number(dtype, static_cast<const std::byte*>(scale));
}

void soil(const Range& workspace) {
    auto* first = static_cast<std::byte*>(const_cast<void*>(workspace.first));
    const int64_t bytes = std::min<int64_t>(workspace.bytes, 64 << 10);
    std::fill_n(first, bytes, std::byte{0xff});
    std::fill_n(first + workspace.bytes - bytes, bytes, std::byte{0xff});
}

}  // namespace ortrain::emulation

using namespace ortrain;

float emulated_from_half(unsigned short bits) {
    return static_cast<float>(load_number(DType::F16, reinterpret_cast<const std::byte*>(&bits)));
}

unsigned short emulated_to_half(float value) { return emulation::rounded_bits(DType::F16, value); }
unsigned short emulated_to_bfloat(float value) { return emulation::rounded_bits(DType::BF16, value); }
