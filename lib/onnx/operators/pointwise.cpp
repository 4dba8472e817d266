// Arithmetic, elementary functions, comparisons, logic and casts. Most come straight from ops/scalar.def.

#include <limits>

#include "onnx/operators/formulas.h"
#include "onnx/operators/levels.h"
#include "onnx/operators/table.h"
#include "onnx/scalar_ops.h"
#include "ops/ops.h"

namespace ortrain {
namespace {

constexpr double infinity = std::numeric_limits<double>::infinity();

template <ScalarOp function>
Value variadic(Call& call) {
    Value result;
    for (const Value x : call.inputs()) result = result ? pointwise(function, {result, x}) : x;
    return result;
}

/// The exponent may have a type of its own.
Value power(Value base, Value exponent) {
    if (is_float(base.dtype()) || !is_float(exponent.dtype())) return pow(base, cast(exponent, base.dtype()));
    return cast(pow(cast(base, DType::F64), cast(exponent, DType::F64)), base.dtype());
}

/// With the sign of the divisor, or with `fmod` that of the dividend.
Value modulo(Call& call) {
    const Value divisor = call.input(1);
    const Value rest = pointwise(ScalarOp::Rem, {call.input(0), divisor});
    if (call.flag("fmod") || is_unsigned(rest.dtype())) return rest;
    return where(((rest < 0) & (divisor > 0)) | ((rest > 0) & (divisor < 0)), rest + divisor, rest);
}

Value bit_shift(Call& call) {
    require(call.has("direction"), "the attribute 'direction' is missing");
    const Value x = call.input(0);
    const Value factor = pow(2, call.input(1));  // wraps to zero once every bit is shifted out
    return call.choice("direction", {"LEFT", "RIGHT"}) == "LEFT" ? x * factor : x / factor;
}

Value is_infinite(Call& call) {
    const Value x = call.input();
    Value result = full(call.graph(), {DType::Bool, x.shape()}, 0);
    if (call.flag("detect_positive", true)) result = result | equal(x, infinity);
    if (call.flag("detect_negative", true)) result = result | equal(x, -infinity);
    return result;
}

/// A bound that is left out does not apply. Before opset 11 the bounds are attributes.
Value clip_between(Call& call) {
    Value x = call.input();
    const auto bound = [&](std::string_view name, int index) {
        if (call.opset() >= 11) return call.optional_input(index);
        return call.has(name) ? scalar(call.graph(), x.dtype(), call.number(name)) : Value();
    };
    const Value low = bound("min", 1);
    const Value high = bound("max", 2);
    if (low && high) return clip(x, low, high);
    if (low) x = where(x < low, low, x);
    if (high) x = where(x > high, high, x);
    return x;
}

Value convert(Call& call, DType dtype) {
    // Both concern 8-bit floats alone.
    call.ignore("saturate");
    call.ignore("round_mode");
    const Value x = call.input();
    return is_integer(x.dtype()) && is_float(dtype) ? from_levels(x, dtype) : cast(x, dtype);
}

/// Between integers of one width, a cast keeps the bits.
Value bit_cast(Call& call) {
    const Value x = call.input();
    const DType dtype = from_onnx_type(call.integer("to"));
    require(size_of(dtype) == size_of(x.dtype()), "{} and {} differ in width", x.dtype(), dtype);
    if (is_float(dtype) || is_float(x.dtype()))
        throw unsupported("ortrain does not expose the bits of floats");
    return cast(x, dtype);
}

}  // namespace

OperatorTable pointwise_operators() {
    using enum ScalarOp;
    constexpr auto no_gradient = Differentiable::No;
    OperatorTable table{
        {"Pow", power},
        {"Mod", modulo},
        {"Sum", variadic<Add>},
        {"Max", variadic<Max>},
        {"Min", variadic<Min>},
        {"Mean", [](Call& call) { return variadic<Add>(call) / call.input_count(); }},
        {"Clip", clip_between},
        {"Reciprocal", [](Value x) { return 1 / x; }},
        {"Log1p", Log1p},
        {"Expm1", Expm1},
        {"Erf", [](Value x) { return through_floats(x, erf); }},
        {"Cast", [](Call& call) { return convert(call, from_onnx_type(call.integer("to"))); }},
        {"CastLike", [](Call& call) { return convert(call, call.input(1).dtype()); }},
        {"Greater", [](Value a, Value b) { return a > b; }, no_gradient},
        {"GreaterOrEqual", [](Value a, Value b) { return a >= b; }, no_gradient},
        {"IsNaN", is_nan, no_gradient},
        {"IsInf", is_infinite, no_gradient},
        {"BitwiseNot", [](Value x) { return -x - 1; }, no_gradient},
        {"BitwiseAnd", And, no_gradient},
        {"BitwiseOr", Or, no_gradient},
        {"BitwiseXor", Xor, no_gradient},
        {"BitCast", bit_cast, no_gradient},
        {"BitShift", bit_shift, no_gradient},
    };
    for (const ScalarOpInfo& each : scalar_ops) {
        if (!onnx_form(each.op).imports) continue;
        const bool gives_floats = is_defined_on(each.op, DType::F32) && !is_comparison(each.op);
        table.push_back({each.name, each.op, gives_floats ? Differentiable::Yes : no_gradient});
    }
    return table;
}

}  // namespace ortrain
