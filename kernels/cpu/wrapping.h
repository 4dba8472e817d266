#pragma once

#include <cstdint>

#include "base/dtype.h"

namespace ortrain::cpu {

/// Wraps a 64-bit lane round to the range of an integer type, as ((lane + bias) & mask) - bias.
struct Wrapping {
    explicit Wrapping(DType dtype)
        : mask(~uint64_t{0} >> (64 - 8 * size_of(dtype))), bias(is_unsigned(dtype) ? 0 : mask / 2 + 1) {}

    int64_t operator()(uint64_t lane) const { return static_cast<int64_t>(((lane + bias) & mask) - bias); }

    uint64_t mask;
    uint64_t bias;
};

}  // namespace ortrain::cpu
