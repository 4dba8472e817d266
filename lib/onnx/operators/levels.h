#pragma once

#include "graph/graph.h"

/// Quantized values. Integers have no gradient, so it goes round them, by the floats that they were cast
/// from. It passes straight through the rounding, and stops where a value saturates, as in PyTorch's fake
/// quantization.
namespace ortrain {

/// The integers that a quantizer gives. Those narrower than a byte are held in one each.
struct Levels {
    DType dtype;
    int64_t bits;
};

/// round(steps) + zero, saturated. The zero point has the type of `steps`, or is no value.
Value to_levels(Value steps, Value zero, const Levels& levels);

/// Sums of products of levels, which are whole but for the rounding of floats, as int32.
Value to_accumulator(Value sums);

/// A cast to floats that keeps the gradient of what those two give.
Value from_levels(Value integers, DType dtype);

/// The same, but the gradient also passes through any other cast from floats.
Value straight_through(Value integers, DType dtype);

/// As DynamicQuantizeLinear gives them. The range is a constant to the gradient.
struct DynamicLevels {
    explicit DynamicLevels(Value x);

    Value dequantized() const;

    Value codes;
    Value scale;
    Value zero_point;
};

}  // namespace ortrain
