#include "transform/align_matmuls.h"

#include <algorithm>

#include "ops/ops.h"

namespace ortrain {
namespace {

constexpr int64_t unit = 8;
constexpr int64_t worth_padding = 128;

/// It pads beneath transposes and reshapes, so that all views of a tensor share the padded one.
Value padded(Value x, int axis) {
    axis = normalize_axis(axis, x.rank());
    const int64_t extent = x.dim(axis).constant();
    if (extent % unit == 0) return x;
    if (const auto* op = made_by<op::Transpose>(x))
        return transpose(padded(x.node().input(), op->axes[axis]), op->axes);
    if (made_by<op::Reshape>(x) && axis == x.rank() - 1 && x.node().input().dim(-1) == x.dim(-1)) {
        Shape shape = x.shape();
        shape.back() = align_up(extent, unit);
        return reshape(padded(x.node().input(), -1), shape);
    }
    const OriginScope origin(x.node());
    return pad_axis(x, axis, 0, align_up(extent, unit) - extent);
}

/// Only extents along which some operand lies matter. The number of examples or tokens is none.
Values aligned_matmul(const Node& node) {
    if (!node.as<op::MatMul>() && !node.as<op::MaskedMatMul>()) return {};
    const Value a = node.input(0);
    const Value b = node.input(1);
    if (b.rank() != 2 || !is_float(a.dtype())) return {};
    const int64_t rows = product(std::span(a.shape()).first(a.rank() - 1)).constant();
    if (std::min({rows, b.dim(0).constant(), b.dim(1).constant()}) < worth_padding) return {};

    const bool sums_over_examples = node.as<op::MatMul>() && a.rank() == 2 && made_by<op::Transpose>(a);
    Values inputs = node.inputs;
    inputs[0] = padded(a, sums_over_examples ? 0 : -1);
    inputs[1] = padded(sums_over_examples ? b : padded(b, 0), 1);
    const Value y = node.graph->add(node.op, inputs);
    return {slice(slice(y, -1, 0, b.dim(1)), -2, 0, a.dim(-2))};
}

}  // namespace

Values align_matmuls(Inputs values) { return rewrite(values, aligned_matmul); }

}  // namespace ortrain
