#include "transform/quantized_matmuls.h"

#include "ops/dequantize.h"
#include "ops/ops.h"

namespace ortrain {
namespace {

/// A vector of codes has one scale, or one for each code.
bool suits_vectors(const Quantization& quantization) {
    constexpr int64_t most_lanes = 16;
    const int64_t block = quantization.block_columns;
    return block == 1 || block % most_lanes == 0 || block >= quantization.columns;
}

Values quantized_matmul(const Node& node) {
    if (!node.as<op::MatMul>() && !node.as<op::MaskedMatMul>()) return {};
    const Value a = node.input(0);
    Value b = node.input(1);
    if (!is_float(a.dtype()) || a.dtype() == DType::F64 || product(a.shape()) == 0) return {};
    bool transposes = false;
    while (made_by<op::Transpose>(b) || (is_pointwise(b, ScalarOp::Cast) && is_float(b.dtype()))) {
        transposes ^= made_by<op::Transpose>(b) != nullptr;
        b = b.node().input();
    }
    const auto* weights = made_by<op::Dequantize>(b);
    if (!weights || !suits_vectors(weights->quantization)) return {};

    Values inputs = b.node().inputs;
    inputs.insert(inputs.begin(), flatten(a, 0, a.rank() - 1));
    if (node.as<op::MaskedMatMul>()) inputs.push_back(node.input(2));
    return {reshape(node.graph->add(op::QuantizedMatMul{weights->quantization, transposes}, inputs),
                    node.output().shape())};
}

}  // namespace

Values fuse_dequantization(Inputs values) {
    const auto dequantizes = [](const Node* node) { return node->as<op::Dequantize>(); };
    if (std::ranges::none_of(nodes_behind(values), dequantizes)) return {values.begin(), values.end()};
    return rewrite(values, quantized_matmul);
}

}  // namespace ortrain
