#pragma once

#include "graph/graph.h"
#include "ops/quantization.h"

namespace ortrain::op {

/// codes, scales, zero points -> a float32 matrix. The last two are float32, with an element for each block.
/// All three are constants.
struct Dequantize {
    static constexpr std::string_view name = "Dequantize";
    static constexpr GradientRule gradient = GradientRule::Zero;
    Quantization quantization;

    Type infer(Inputs inputs) const { return {DType::F32, {inputs[0].dim(0), quantization.columns}}; }
    Value expand(const Node& node) const;
    bool operator==(const Dequantize&) const = default;
};

/// a, codes, scales, zero points, and perhaps a bool for each wanted row -> the MatMul or MaskedMatMul of a
/// matrix with what they dequantize to, or with its transpose. It is made after autodiff.
struct QuantizedMatMul {
    static constexpr std::string_view name = "QuantizedMatMul";
    static constexpr GradientRule gradient = GradientRule::Missing;
    Quantization quantization;
    bool transposes = false;

    Type infer(Inputs inputs) const {
        return {inputs[0].dtype(), {inputs[0].dim(0), transposes ? inputs[1].dim(0) : quantization.columns}};
    }
    bool operator==(const QuantizedMatMul&) const = default;
};

}  // namespace ortrain::op

namespace ortrain {

/// An op::Dequantize where the operands are constants, and otherwise its formula. The zero points broadcast
/// to the scales.
Value dequantize(Value codes, Value scales, Value zero_points, const Quantization& quantization);

/// The numbers in rows of bytes, the lowest bits first, as float32.
Value unpack_bits(Value bytes, int bits);

}  // namespace ortrain
