// Fourier transforms as matmuls. A long one is split into short ones, as Cooley and Tukey did.

#include <cmath>
#include <numbers>

#include "onnx/operators/formulas.h"
#include "onnx/operators/table.h"
#include "ops/ops.h"

namespace ortrain {
namespace {

/// Up to this length one matmul is quicker than two, with the transposes between them.
constexpr int64_t longest_single_matmul = 512;

struct Complex {
    Value real;
    Value imaginary;  ///< "no value" where it is zero

    Complex map(const std::function<Value(Value)>& linear) const {
        return {linear(real), imaginary ? linear(imaginary) : Value()};
    }
};

/// With the elements' product or the matrices'. `b` has both parts.
Complex multiply(const Complex& a, const Complex& b, Value (*times)(Value, Value)) {
    if (!a.imaginary) return b.map([&](Value part) { return times(a.real, part); });
    return {times(a.real, b.real) - times(a.imaginary, b.imaginary),
            times(a.real, b.imaginary) + times(a.imaginary, b.real)};
}

enum class Direction : int8_t { Forward = -1, Inverse = 1 };

/// The matrix of w^(row * column), where w is the root of unity of that order. Its type is that of `like`.
Complex roots_of_unity(Value like, const Dim& rows, const Dim& columns, const Dim& order,
                       Direction direction) {
    Graph& graph = like.graph();
    const Value angles = cast(iota(graph, order), DType::F64) *
                         (2 * std::numbers::pi * static_cast<int>(direction)) /
                         dim_value(graph, order, DType::F64);
    const Value powers = pointwise(
        ScalarOp::Rem, {unsqueeze(iota(graph, rows), {1}) * iota(graph, columns), dim_value(graph, order)});
    return Complex{cos(angles), sin(angles)}.map(
        [&](Value table) { return gather(cast(table, like.dtype()), powers, 0); });
}

/// The divisor nearest below the square root, or 1 where the length is best left whole.
int64_t radix_of(const Dim& length) {
    if (!length.is_constant() || length.constant() <= longest_single_matmul) return 1;
    auto radix = static_cast<int64_t>(std::sqrt(length.constant()));
    while (length.constant() % radix != 0) --radix;
    return radix;
}

/// The first `bins` of the unscaled transform along the last axis.
Complex transform(const Complex& x, const Dim& bins, Direction direction) {
    const Dim length = x.real.dim(-1);
    const int64_t radix = radix_of(length);
    if (radix == 1) return multiply(x, roots_of_unity(x.real, length, bins, length, direction), matmul);

    // Transform every radix-th element, multiply by the twiddle factors, and transform across them.
    const int64_t rest = length.constant() / radix;
    Shape split = x.real.shape();
    split.back() = rest;
    split.emplace_back(radix);
    const Complex combs = x.map([&](Value part) { return matrix_transpose(reshape(part, split)); });
    const Complex twiddled =
        multiply(transform(combs, rest, direction), roots_of_unity(x.real, radix, rest, length, direction),
                 [](Value a, Value b) { return a * b; });
    return transform(twiddled.map(matrix_transpose), ceil_div(bins, rest), direction).map([&](Value part) {
        return slice(flatten(matrix_transpose(part), -2, part.rank()), -1, 0, bins);
    });
}

/// ONNX keeps the parts along a last axis, of 1 for a real signal.
Complex parts_of(Value x) {
    const int64_t parts = fixed_size(x.dim(-1), "the last axis");
    require(parts == 1 || parts == 2, "the last axis must hold a real part, or a real and an imaginary one");
    return Complex{element_at(x, -1, 0), parts == 2 ? element_at(x, -1, 1) : Value()}.map(widened);
}

Value joined(const Complex& x, DType dtype) {
    return cast(x.imaginary ? stack({x.real, x.imaginary}, -1) : unsqueeze(x.real, {-1}), dtype);
}

Complex spectrum_of(const Complex& x, bool onesided) {
    require(!onesided || !x.imaginary, "a one-sided transform needs a real signal");
    const Dim& length = x.real.dim(-1);
    return transform(x, onesided ? floor_div(length, 2) + 1 : length, Direction::Forward);
}

/// In a one-sided spectrum each bin also stands for its mirror image, unless that is itself.
Complex signal_of(const Complex& x, bool onesided) {
    Graph& graph = x.real.graph();
    const DType dtype = x.real.dtype();
    const Dim& length = x.real.dim(-1);
    Value weights = 1 / dim_value(graph, length, dtype);
    if (onesided) {
        const Value twice = iota(graph, length) * 2;
        const Value all = dim_value(graph, length);
        weights = weights * (cast(twice <= all, dtype) + cast((twice > 0) & (twice < all), dtype));
    }
    const Complex y =
        transform(x.map([&](Value part) { return part * weights; }), length, Direction::Inverse);
    return onesided ? Complex{y.real} : y;
}

Value dft(Call& call) {
    const Value x = call.input();
    const bool inverse = call.flag("inverse");
    const bool onesided = call.flag("onesided");
    const int64_t given = call.opset() < 20   ? call.integer("axis", 1)
                          : call.has_input(2) ? call.input_integer(2)
                                              : -2;
    const int axis = normalize_axis(given, x.rank());
    require(axis < x.rank() - 1, "the last axis holds the parts of a number, and cannot be transformed");
    const Dim usual = inverse && onesided ? (x.dim(axis) - 1) * 2 : x.dim(axis);
    const Dim length = call.has_input(1) ? call.input_dim(1) : usual;
    require(length.upper_bound() > 0, "the length must be positive");
    const Complex rows = parts_of(move_axis(pad_axis(x, axis, 0, length - x.dim(axis)), axis, -2));
    return move_axis(joined(inverse ? signal_of(rows, onesided) : spectrum_of(rows, onesided), x.dtype()), -2,
                     axis);
}

/// PyTorch leaves out the last axis of a real signal.
Value stft(Call& call) {
    const Value x = call.input().rank() == 2 ? unsqueeze(call.input(), {2}) : call.input_of_rank(0, 3);
    const Dim step = call.input_dim(1);
    const Value window = call.has_input(2) ? call.input_of_rank(2, 1) : Value();
    const Dim length = call.has_input(3) ? call.input_dim(3) : window ? window.dim(0) : x.dim(1);
    require(step.upper_bound() > 0 && length.upper_bound() > 0 && (x.dim(1) - length).upper_bound() >= 0,
            "cannot cut frames of {} in steps of {} from a signal of {}", length, step, x.dim(1));
    require(!window || !provably_differ(window.dim(0), length), "the window must be as long as a frame");
    Graph& graph = call.graph();
    const Value starts = iota(graph, floor_div(x.dim(1) - length, step) + 1) * dim_value(graph, step);
    const Complex frames = parts_of(x).map([&](Value part) {
        const Value cut = gather(part, unsqueeze(starts, {1}) + iota(graph, length), 1);
        return window ? cut * widened(window) : cut;
    });
    return joined(spectrum_of(frames, call.flag("onesided", true)), x.dtype());
}

}  // namespace

OperatorTable fourier_operators() { return {{"DFT", dft}, {"STFT", stft}}; }

}  // namespace ortrain
