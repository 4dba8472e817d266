#include "ops/dequantize.h"

#include <algorithm>
#include <cmath>

#include "ops/ops.h"

namespace ortrain {
namespace {

/// Each block's number, for every element of the block. A lone block broadcasts as it is.
Value per_element(Value x, int axis, int64_t block, const Dim& extent) {
    if (x.dim(axis) == 1) return x;
    Shape repeated = x.shape();
    repeated.insert(repeated.begin() + axis + 1, block);
    return slice(flatten(expand(unsqueeze(x, {axis + 1}), repeated), axis, axis + 2), axis, 0, extent);
}

Value formula(Value codes, Value scales, Value zero_points, const Quantization& quantization) {
    const auto [bits, columns, block_rows, block_columns] = quantization;
    const auto spread = [&](Value blocks) {
        if (const auto number = uniform_number(blocks)) return scalar(codes.graph(), DType::F32, *number);
        return per_element(per_element(blocks, 0, block_rows, codes.dim(0)), 1, block_columns, columns);
    };
    return (slice(unpack_bits(codes, bits), 1, 0, columns) - spread(zero_points)) * spread(scales);
}

bool are_constant(const Values& values) {
    return std::ranges::all_of(nodes_behind(values), [](const Node* node) {
        return !node->inputs.empty() || node->as<op::Constant>() || node->as<op::Iota>();
    });
}

}  // namespace

Value op::Dequantize::expand(const Node& node) const {
    return formula(node.input(0), node.input(1), node.input(2), quantization);
}

Value dequantize(Value codes, Value scales, Value zero_points, const Quantization& quantization) {
    const Values inputs{codes, scales, expand(zero_points, scales.shape())};
    return are_constant(inputs) ? codes.graph().add(op::Dequantize{quantization}, inputs)
                                : formula(inputs[0], inputs[1], inputs[2], quantization);
}

Value unpack_bits(Value bytes, int bits) {
    const Value whole = cast(bytes, DType::F32);
    if (bits == 8) return whole;
    const double base = std::exp2(bits);
    std::vector<float> shifts;
    for (int shift = 0; shift < 8; shift += bits) shifts.push_back(static_cast<float>(std::exp2(-shift)));
    const Value shifted =
        floor(unsqueeze(whole, {2}) * constant(bytes.graph(), Tensor::of({8 / bits}, shifts)));
    return flatten(shifted - floor(shifted * (1 / base)) * base, 1, 3);
}

}  // namespace ortrain
