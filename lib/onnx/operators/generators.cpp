// Operators that make a tensor out of attributes and sizes.

#include <cmath>
#include <numbers>

#include "onnx/operators/formulas.h"
#include "onnx/operators/table.h"
#include "ops/ops.h"

namespace ortrain {
namespace {

template <class T>
Tensor vector_of(const std::vector<T>& elements) {
    return Tensor::of({std::ssize(elements)}, elements);
}

Tensor stored_value(Call& call) {
    if (call.has("value_float")) return Tensor::scalar(DType::F32, call.number("value_float"));
    if (call.has("value_floats")) return vector_of(call.numbers("value_floats")).cast(DType::F32);
    if (call.has("value_int")) return Tensor::of<int64_t>({}, {call.integer("value_int")});
    if (call.has("value_ints")) return vector_of(call.integers("value_ints"));
    if (call.has("value_string") || call.has("value_strings")) throw unsupported("ortrain has no strings");
    return call.tensor(call.has("sparse_value") ? "sparse_value" : "value");
}

Value constant_of_shape(Call& call) {
    const Tensor fill = call.has("value") ? call.tensor("value") : Tensor::scalar(DType::F32, 0);
    return expand(as_scalar(constant(call.graph(), fill)), call.input_dims(0));
}

Value shape_of(Call& call) {
    const Shape& shape = call.input().shape();
    const int64_t rank = std::ssize(shape);
    const auto within = [&](int64_t axis) {
        return std::clamp<int64_t>(axis < 0 ? axis + rank : axis, 0, rank);
    };
    const int64_t start = within(call.integer("start", 0));
    const int64_t end = std::max(start, within(call.integer("end", rank)));
    return dims_value(call.graph(), Shape(shape.begin() + start, shape.begin() + end));
}

Dim range_length(Call& call) {
    const auto is_fixed = [&](int index) { return as_tensor(call.input(index), call.options().evaluate); };
    if (is_float(call.input().dtype()) && is_fixed(0) && is_fixed(1) && is_fixed(2)) {
        const double length = std::ceil((call.input_number(1) - call.input_number(0)) / call.input_number(2));
        require(std::abs(length) < 0x1p62, "the range has no end");
        return std::max<int64_t>(static_cast<int64_t>(length), 0);
    }
    const Fraction start = call.input_fractions(0).front();
    const Fraction limit = call.input_fractions(1).front();
    const Fraction delta = call.input_fractions(2).front();
    require(delta.numerator != 0, "the range has no end");
    const Dim direction = 1 - 2 * is_less(delta.numerator, 0);
    const Dim distance = limit.numerator * start.denominator - start.numerator * limit.denominator;
    return max(0, ceil_div(direction * distance * delta.denominator,
                           direction * delta.numerator * start.denominator * limit.denominator));
}

Value range(Call& call) {
    call.ignore("stash_type");
    const auto bound = [&](int index) { return widened(as_scalar(call.input(index))); };
    const Value start = bound(0);
    require(bound(1).dtype() == start.dtype(), "its inputs must share a type");
    const Value delta = bound(2);
    return cast(start + delta * cast(iota(call.graph(), range_length(call)), start.dtype()),
                call.input().dtype());
}

Value eye_like(Call& call) {
    const Value x = call.input_of_rank(0, 2);
    const Value diagonal = positions(call.graph(), x.shape(), 1) - positions(call.graph(), x.shape(), 0);
    return cast(equal(diagonal, call.integer("k", 0)), call.dtype("dtype", x.dtype()));
}

/// a0 - a1 cos(t) + a2 cos(2t), over one period.
Value cosine_window(Call& call, double a0, double a1, double a2) {
    const Dim size = call.input_dim(0);
    const Value period = dim_value(call.graph(), call.flag("periodic", true) ? size : size - 1, DType::F32);
    const Value t = 2 * std::numbers::pi * cast(iota(call.graph(), size), DType::F32) / period;
    return cast(a0 - a1 * cos(t) + a2 * cos(2 * t), call.dtype("output_datatype", DType::F32));
}

/// Opset 29 made the coefficients attributes, and rounded their defaults.
Value hamming_window(Call& call) {
    if (call.opset() < 29) return cosine_window(call, 25.0 / 46, 21.0 / 46, 0);
    return cosine_window(call, call.number("alpha", 0.54), call.number("beta", 0.46), 0);
}

/// Triangles between spectrogram bins that lie evenly on the mel scale.
Value mel_weight_matrix(Call& call) {
    const int64_t bands = call.input_integer(0);
    const int64_t length = call.input_integer(1);
    const auto mel = [&](int index) { return 2595 * std::log10(1 + call.input_number(index) / 700); };
    const Value steps = cast(iota(call.graph(), Dim(bands) + 2), DType::F64);
    const Value hertz = 700 * (pow(10, (mel(3) + steps * ((mel(4) - mel(3)) / (bands + 2))) / 2595) - 1);
    const Value edges = floor(hertz * (length + 1.0) / call.input_number(2));
    const Value low = slice(edges, 0, 0, bands);
    const Value peak = slice(edges, 0, 1, bands);
    const Value high = slice(edges, 0, 2, bands);
    const Value bin = unsqueeze(cast(iota(call.graph(), length / 2 + 1), DType::F64), {1});
    const Value slope =
        where(bin < peak, (bin - low) / max(peak - low, 1), (high - bin) / max(high - peak, 1));
    return cast(where(equal(bin, peak), 1, relu(slope)), call.dtype("output_datatype", DType::F32));
}

}  // namespace

OperatorTable generator_operators() {
    constexpr auto no_gradient = Differentiable::No;
    return {
        {"Constant", [](Call& call) { return constant(call.graph(), stored_value(call)); }, no_gradient},
        {"ConstantOfShape", constant_of_shape, no_gradient},
        {"Shape", shape_of, no_gradient},
        {"Size", [](Value x) { return dim_value(x.graph(), product(x.shape())); }, no_gradient},
        {"Range", range, no_gradient},
        {"EyeLike", eye_like, no_gradient},
        {"HannWindow", [](Call& call) { return cosine_window(call, 0.5, 0.5, 0); }, no_gradient},
        {"HammingWindow", hamming_window, no_gradient},
        {"BlackmanWindow", [](Call& call) { return cosine_window(call, 0.42, 0.5, 0.08); }, no_gradient},
        {"MelWeightMatrix", mel_weight_matrix, no_gradient},
    };
}

}  // namespace ortrain
