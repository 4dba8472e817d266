#include "onnx/operators/formulas.h"

#include <cmath>
#include <numbers>

#include "ops/ops.h"

namespace ortrain {

Value widened(Value x) {
    return x.dtype() == DType::F16 || x.dtype() == DType::BF16 ? cast(x, DType::F32) : x;
}

Value through_floats(Value x, const std::function<Value(Value)>& function) {
    return is_float(x.dtype()) ? function(x) : cast(function(cast(x, DType::F64)), x.dtype());
}

Value as_scalar(Value x) {
    require(product(x.shape()) == 1, "{} must have one element", x.type());
    return reshape(x, {});
}

Value element_at(Value x, int axis, const Dim& index) { return squeeze(slice(x, axis, index, 1), {axis}); }

Values split_into(Value x, int axis, const std::vector<Dim>& sizes) {
    Values parts;
    Dim start = 0;
    for (const Dim& size : sizes) {
        parts.push_back(slice(x, axis, start, size));
        start = start + size;
    }
    require(!provably_differ(start, x.dim(axis)), "the sizes {} do not add up to {}", format_shape(sizes),
            x.dim(axis));
    return parts;
}

Value repeat_each(Value x, int axis, const Dim& times) {
    Shape shape = x.shape();
    shape.insert(shape.begin() + axis + 1, times);
    return flatten(expand(unsqueeze(x, {axis + 1}), shape), axis, axis + 2);
}

Value per_channel(Value vector, Value x) {
    const Dim channels = x.rank() > 1 ? x.dim(1) : 1;
    require(vector.rank() == 1 && !provably_differ(vector.dim(0), channels),
            "{} must have one entry for each of {} channels", vector.type(), channels);
    return unsqueeze(vector, axis_range(1, std::max(x.rank() - 1, 1)));
}

Value l2_norm(Value x, Axes axes) {
    const Value sum = reduce_sum(square(x), std::move(axes));
    return where(equal(sum, 0), 0, sqrt(where(equal(sum, 0), 1, sum)));
}

Value gelu(Value x) { return 0.5 * x * (1 + erf(x * (1 / std::numbers::sqrt2))); }

Value tanh_gelu(Value x) {
    return 0.5 * x * (1 + tanh(std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * square(x))));
}

int packed_bits(Call& call, std::string_view name) {
    const int64_t bits = call.integer(name, 4);
    if (bits != 2 && bits != 4 && bits != 8)
        throw unsupported("'{}' is {}, and must be 2, 4 or 8", name, bits);
    return static_cast<int>(bits);
}

Value gemm(Call& call) {
    const auto operand = [&](int index, std::string_view transposed) {
        const Value matrix = call.input_of_rank(index, 2);
        return call.flag(transposed) ? matrix_transpose(matrix) : matrix;
    };
    const auto scaled = [](Value x, double factor) {
        return factor == 1 ? x : through_floats(x, [&](Value y) { return y * factor; });
    };
    const Value a = operand(0, "transA");
    const Value y = scaled(matmul(a, operand(1, "transB")), call.number("alpha", 1));
    const double beta = call.number("beta", 1);
    if (!call.has_input(2) || beta == 0) return y;
    require(call.input(2).rank() <= 2, "C must broadcast to the shape of A B");
    return y + scaled(call.input(2), beta);
}

}  // namespace ortrain
