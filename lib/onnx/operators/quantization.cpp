// Quantised values. Gradients pass straight through the rounding, and stop where a value saturates, as in
// PyTorch's fake quantisation. Integer weights are constants, which a step widens as it reads them.

#include <cmath>

#include "onnx/operators/formulas.h"
#include "onnx/operators/table.h"
#include "ops/dequantize.h"
#include "ops/ops.h"

namespace ortrain {
namespace {

/// Zero, with the gradient of `x`.
Value slope_of(Value x) { return x - stop_gradient(x); }

/// A scale or a zero point, shaped to broadcast against `x`: it is for all of it, for each index along an
/// axis, or for each block of them.
Value per_element(Call& call, Value given, Value x) {
    const int64_t stated = call.integer("axis", 1);
    const int64_t block = call.integer("block_size", 0);
    if (product(given.shape()) == 1) return as_scalar(given);
    const int axis = normalize_axis(stated, x.rank());
    Shape expected = block > 0 ? x.shape() : Shape{x.dim(axis)};
    if (block > 0) expected[axis] = ceil_div(x.dim(axis), block);
    require(may_be_equal(given.shape(), expected), "scales and zero points must have the shape {}",
            format_shape(expected));
    if (block <= 0) return unsqueeze(given, axis_range(1, x.rank() - axis));
    return slice(repeat_each(given, axis, block), axis, 0, x.dim(axis));
}

/// The integers that a QuantizeLinear gives. Those narrower than a byte are held in one each.
struct Levels {
    DType dtype;
    int64_t bits;

    double lowest() const { return is_unsigned(dtype) ? 0 : -std::exp2(bits - 1); }
    double highest() const { return lowest() + std::exp2(bits) - 1; }
};

Levels levels_of(Call& call) {
    enum : uint8_t { Unset = 0, Uint4 = 21, Int4 = 22, Uint2 = 25, Int2 = 26 };  // of TensorProto.DataType
    const int64_t stated = call.integer("output_dtype", Unset);
    if (stated == Uint4 || stated == Int4) return {stated == Int4 ? DType::I8 : DType::U8, 4};
    if (stated == Uint2 || stated == Int2) return {stated == Int2 ? DType::I8 : DType::U8, 2};
    const DType implied = call.has_input(2) ? call.input(2).dtype() : DType::U8;
    const DType dtype = stated == Unset ? implied : from_onnx_type(stated);
    require(is_integer(dtype), "cannot quantise to {}", dtype);
    return {dtype, 8 * size_of(dtype)};
}

/// An attribute that names a type, or with 0 leaves it to the scale.
DType type_or_scale(Call& call, std::string_view name) {
    return call.integer(name, 0) == 0 ? call.input(1).dtype() : from_onnx_type(call.integer(name));
}

Value quantize(Call& call) {
    call.ignore("saturate");  // concerns 8-bit floats alone
    const Levels levels = levels_of(call);
    const DType precision = type_or_scale(call, "precision");
    const Value x = call.input();
    const Value quotient = cast(x, precision) / per_element(call, cast(call.input(1), precision), x);
    const Value steps = is_float(precision) ? widened(quotient) : cast(quotient, DType::F64);
    Value level = round(steps);
    if (call.has_input(2)) level = level + per_element(call, cast(call.input(2), level.dtype()), x);
    const Value held = clip(level, levels.lowest(), levels.highest());
    return cast(held + where(equal(held, level), slope_of(steps), 0), levels.dtype);
}

/// The floats that some integers were cast from, moved about as those have been since. Integers have no
/// gradient, so it goes round them by this way.
Value floats_behind(Value integers) {
    const Node& node = integers.node();
    if (is_pointwise(integers, ScalarOp::Cast))
        return is_float(node.input().dtype()) ? node.input() : Value();
    const bool moves = node.as<op::Reshape>() || node.as<op::Transpose>() || node.as<op::Expand>() ||
                       node.as<op::Slice>() || node.as<op::Gather>() || node.as<op::MaxPool>();
    if (!moves) return {};
    Values inputs = node.inputs;
    inputs[0] = floats_behind(inputs[0]);
    return inputs[0] ? integers.graph().add(node.op, inputs) : Value();
}

/// Whether those floats are quantize()'s own, which equal the integers. A step can then do without these.
bool comes_from_quantize(Value integers) {
    while (!is_pointwise(integers, ScalarOp::Cast)) integers = integers.node().input();
    const Value level = integers.node().input();
    if (!is_pointwise(level, ScalarOp::Add) || !is_pointwise(level.node().input(1), ScalarOp::Where))
        return false;
    const Value slope = level.node().input(1).node().input(1);
    return is_pointwise(slope, ScalarOp::Sub) && made_by<op::StopGradient>(slope.node().input(1));
}

/// For a stored matrix of bytes, which a matmul can then read as it lies. No value for anything else.
Value dequantized_weights(Call& call, Value scale) {
    const Value x = call.input();
    if (!made_by<op::Constant>(x) || x.rank() != 2 || size_of(x.dtype()) != 1 || product(x.shape()) == 0 ||
        scale.dtype() != DType::F32)
        return {};
    const Value zero =
        call.has_input(2) ? cast(call.input(2), DType::F32) : scalar(call.graph(), DType::F32, 0);
    const Value scales = per_element(call, scale, x);
    const Value zeros = per_element(call, zero, x);
    if (zeros.rank() > 0 && zeros.shape() != scales.shape()) return {};

    Extents block = to_extents(x.shape());
    if (scales.rank() == 0)
        return dequantize(x, reshape(scale, {1, 1}), zeros, {8, block[1], block[0], block[1]});
    const int axis = normalize_axis(call.integer("axis", 1), 2);
    block[axis] = std::max<int64_t>(call.integer("block_size", 0), 1);
    if (scale.rank() == 2) block[1 - axis] = 1;
    const Shape blocks{ceil_div(x.dim(0), block[0]), ceil_div(x.dim(1), block[1])};
    return dequantize(x, reshape(scale, blocks), zeros.rank() == 0 ? zeros : reshape(zero, blocks),
                      {8, x.dim(1).constant(), block[0], block[1]});
}

Value dequantize_linear(Call& call) {
    const Value x = call.input();
    require(is_integer(x.dtype()), "cannot dequantise {}", x.dtype());
    const Value scale = widened(call.input(1));
    if (const Value weights = dequantized_weights(call, scale))
        return cast(weights, type_or_scale(call, "output_dtype"));
    Value level = cast(x, scale.dtype());
    if (const Value source = floats_behind(x))
        level = comes_from_quantize(x) ? cast(source, scale.dtype())
                                       : level + cast(slope_of(source), scale.dtype());
    if (call.has_input(2)) level = level - per_element(call, cast(call.input(2), scale.dtype()), x);
    return cast(level * per_element(call, scale, x), type_or_scale(call, "output_dtype"));
}

/// The weights are [N, K], in blocks along K that each have a scale and a zero point.
Value matmul_n_bits(Call& call) {
    call.ignore("accuracy_level");  // the least that will do
    const int64_t inputs = call.integer("K");
    const int64_t outputs = call.integer("N");
    const int64_t block = call.integer("block_size");
    const int64_t bits = call.integer("bits", 4);
    if (bits != 2 && bits != 4 && bits != 8) throw unsupported("'bits' is {}, and must be 2, 4 or 8", bits);
    require(inputs > 0 && outputs > 0 && block > 0, "'K', 'N' and 'block_size' must be positive");
    const Dim blocks = ceil_div(inputs, block);
    const auto bytes_of_rows = [&](int index, const Dim& count) {
        const DType dtype = call.input(index).dtype();
        require(dtype == DType::U8, "packed numbers must be uint8, not {}", dtype);
        return reshape(call.input(index), {outputs, ceil_div(count * bits, 8)});
    };
    // Input 4 names the block of each column, which is then a block of its own.
    const auto table = [&](Value per_block) {
        const Value rows = cast(reshape(per_block, {outputs, blocks}), DType::F32);
        return call.has_input(4) ? slice(gather(rows, call.input_of_rank(4, 1), 1), 1, 0, inputs) : rows;
    };
    Value zero = scalar(call.graph(), DType::F32, std::exp2(bits - 1));
    if (call.has_input(3)) {
        zero = table(is_float(call.input(3).dtype())
                         ? call.input(3)
                         : slice(unpack_bits(bytes_of_rows(3, blocks), bits), 1, 0, blocks));
    }
    const Value weights = dequantize(bytes_of_rows(1, blocks * block), table(call.input(2)), zero,
                                     {static_cast<int>(bits), inputs, 1, call.has_input(4) ? 1 : block});
    const Value x = call.input();
    const Value y = matmul(x, matrix_transpose(cast(weights, x.dtype())));
    return call.has_input(5) ? y + call.input_of_rank(5, 1) : y;
}

}  // namespace

OperatorTable quantization_operators() {
    OperatorTable table = in_onnxruntime_domain({
        {"QuantizeLinear", quantize},
        {"DequantizeLinear", dequantize_linear},
        {"MatMulNBits", matmul_n_bits},
    });
    table.insert(table.end(), {{"QuantizeLinear", quantize}, {"DequantizeLinear", dequantize_linear}});
    return table;
}

}  // namespace ortrain
