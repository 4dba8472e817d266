// QuantizeLinear and DequantizeLinear. Integer weights are constants, which a step widens as it reads them.

#include "onnx/operators/formulas.h"
#include "onnx/operators/levels.h"
#include "onnx/operators/table.h"
#include "ops/dequantize.h"
#include "ops/ops.h"

namespace ortrain {
namespace {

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
    const Value zero = call.has_input(2) ? per_element(call, cast(call.input(2), steps.dtype()), x) : Value();
    return to_levels(steps, zero, levels);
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
    Value level = straight_through(x, scale.dtype());
    if (call.has_input(2)) level = level - per_element(call, cast(call.input(2), scale.dtype()), x);
    return cast(level * per_element(call, scale, x), type_or_scale(call, "output_dtype"));
}

}  // namespace

OperatorTable quantization_operators() {
    OperatorTable table = in_onnxruntime_domain({
        {"QuantizeLinear", quantize},
        {"DequantizeLinear", dequantize_linear},
    });
    table.insert(table.end(), {{"QuantizeLinear", quantize}, {"DequantizeLinear", dequantize_linear}});
    return table;
}

}  // namespace ortrain
