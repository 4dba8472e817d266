#pragma once

#include <optional>

#include "base/tensor.h"

namespace ortrain {

/// A set of numbers: those from `least` up to, but without, `limit`. NaN is never one of them.
struct ValueRange {
    double least;
    double limit;
    bool whole = false;           ///< only its whole numbers
    std::optional<double> extra;  ///< one more number, anywhere
};

/// The finite numbers that a type can hold, after rounding where it is a float.
ValueRange value_range(DType dtype);

/// The position of the first element that is outside `range`.
std::optional<int64_t> first_outside(const Tensor& tensor, const ValueRange& range);

/// Elements in memory, each `stride` elements after the last.
struct Strided {
    DType dtype;
    const std::byte* start;
    int64_t count;
    int64_t stride;
};

/// Writes `from` densely, as another type. Every value must be in that type's range.
void convert_elements(const Strided& from, DType dtype, std::byte* to);

/// Writes uint8 pixels densely, as floats from 0 to 1.
void convert_pixels(const Strided& from, DType dtype, std::byte* to);

}  // namespace ortrain
