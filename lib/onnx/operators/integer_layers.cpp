// Layers that compute on integers. They run on floats that hold the same levels, and so have a gradient.

#include "onnx/operators/formulas.h"
#include "onnx/operators/levels.h"
#include "onnx/operators/table.h"
#include "onnx/operators/windows.h"
#include "onnx/qdq.h"
#include "ops/dequantize.h"
#include "ops/ops.h"
#include "ops/sliding.h"

namespace ortrain {
namespace {

Values dynamic_quantize(Call& call) {
    require(is_float(call.input().dtype()), "cannot quantise {}", call.input().dtype());
    const DynamicLevels levels(call.input());
    return {levels.codes, levels.scale, levels.zero_point};
}

/// Sums of products of bytes would overflow fp16, so one factor is shrunk by this. It changes no bit of them.
constexpr double headroom = 1 << 12;

/// An input without its zero point, which may be a vector along `axis`.
Value centred(Call& call, int index, int zero_index, int axis) {
    const Value codes = call.input(index);
    require(is_integer(codes.dtype()) && size_of(codes.dtype()) == 1, "input {} must hold bytes", index);
    Value zero = scalar(call.graph(), DType::F32, 0);
    if (call.has_input(zero_index)) zero = cast(call.input(zero_index), DType::F32);
    if (product(zero.shape()) == 1) zero = as_scalar(zero);
    if (zero.rank() == 1)
        zero = unsqueeze(zero, axis_range(1, codes.rank() - normalize_axis(axis, codes.rank())));

    const bool is_stored_matrix =
        made_by<op::Constant>(codes) && codes.rank() == 2 && product(codes.shape()) != 0 && zero.rank() < 2;
    if (!is_stored_matrix) return from_levels(codes, DType::F32) - zero;
    const Extents shape = to_extents(codes.shape());
    const Value ones = full(call.graph(), {DType::F32, {1, zero.rank() == 0 ? 1 : shape[1]}}, 1);
    require(zero.rank() == 0 || zero.dim(0) == shape[1], "it needs a zero point for each column");
    return dequantize(codes, ones, zero, {8, shape[1], shape[0], zero.rank() == 0 ? shape[1] : 1});
}

/// Where a matmul has a factor's inputs.
struct Factor {
    int codes;
    int zero_point;
};

Value sums_of_products(Call& call, Factor a, Factor b) {
    return matmul(centred(call, a.codes, a.zero_point, -2) / headroom,
                  centred(call, b.codes, b.zero_point, -1)) *
           headroom;
}

Value matmul_integer(Call& call) { return to_accumulator(sums_of_products(call, {0, 2}, {1, 3})); }

Value conv_integer(Call& call) {
    const Value x = centred(call, 0, 2, 1) / headroom;
    const Value weights = centred(call, 1, 3, 0);
    const Sliding sliding = sliding_of(call, x, spatial_shape(weights));
    return to_accumulator(conv(sliding.padded(x), weights, sliding.window, call.integer("group", 1)) *
                          headroom);
}

/// The QDQ form reads the node's inputs by their names, and its float operator checks the attributes.
Items through_qdq(Call& call) {
    constexpr int opset = 21;
    OnnxGraph body{.nodes = as_qdq(call.node(), opset)};
    for (const std::string& name : call.node().outputs) body.outputs.push_back({name});
    for (const auto& [name, value] : call.node().attributes) call.ignore(name);
    call.item(std::max(call.input_count() - 1, 0));
    return call.surroundings().import_subgraph(body, {});
}

/// Its scales broadcast against the result, which the QDQ form can say only of the usual ones.
Items matmul_to_float(Call& call) {
    const Value a_scale = call.input(2);
    const Value b_scale = call.input(3);
    if (product(a_scale.shape()) == 1 && b_scale.rank() < 2) return through_qdq(call);
    const Value sums = sums_of_products(call, {0, 4}, {1, 5});
    const Value y = cast(sums * cast(a_scale, DType::F32) * cast(b_scale, DType::F32), a_scale.dtype());
    return {call.has_input(6) ? y + call.input(6) : y};
}

}  // namespace

OperatorTable integer_layer_operators() {
    OperatorTable table{
        {"DynamicQuantizeLinear", dynamic_quantize},
        {"MatMulInteger", matmul_integer},
        {"ConvInteger", conv_integer},
    };
    for (const auto& [domain, op_type] : qdq_operators()) {
        const auto decompose = op_type == "MatMulIntegerToFloat" ? matmul_to_float : through_qdq;
        table.push_back({op_type, decompose, Differentiable::Yes, domain});
    }
    return table;
}

}  // namespace ortrain
