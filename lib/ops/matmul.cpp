#include "ops/matmul.h"

#include "base/error.h"
#include "ops/movement.h"

namespace ortrain {
namespace {

Shape batch_of(Value x) { return {x.shape().begin(), x.shape().end() - 2}; }

/// Every row of every matrix in the batch, as one matrix.
Value rows_of(Value x) { return flatten(x, 0, x.rank() - 1); }

}  // namespace

Type op::MatMul::infer(Inputs inputs) {
    const Value a = inputs[0];
    const Value b = inputs[1];
    if (a.dtype() != b.dtype() || a.dtype() == DType::Bool || provably_differ(a.dim(-1), b.dim(-2))) {
        throw bad_input("cannot multiply the matrices {} and {}", a.type(), b.type());
    }
    Shape shape = broadcast_shapes(batch_of(a), batch_of(b));
    shape.insert(shape.end(), {a.dim(-2), b.dim(-1)});
    return {a.dtype(), shape};
}

Gradients op::MatMul::gradient(const Node& node, Value dy) {
    const Value a = node.input(0);
    const Value b = node.input(1);
    const Value da = matmul(dy, matrix_transpose(b));
    // A weight that the whole batch shares gets one long matmul, and not a sum of many.
    return {da, b.rank() == 2 ? matmul(matrix_transpose(rows_of(a)), rows_of(dy))
                              : matmul(matrix_transpose(a), dy)};
}

Gradients op::MaskedMatMul::gradient(const Node& node, Value dy) {
    const Value da = node.graph->add(MaskedMatMul{}, {dy, matrix_transpose(node.input(1)), node.input(2)});
    return {da, matmul(matrix_transpose(node.input(0)), dy)};
}

Value op::MaskedMatMul::expand(const Node& node) { return matmul(node.input(0), node.input(1)); }

Value matmul(Value a, Value b) {
    if (a.rank() == 0 || b.rank() == 0) throw bad_input("a scalar is no matrix");
    if (b.rank() == 1) return squeeze(matmul(a, unsqueeze(b, {1})), {-1});
    if (a.rank() == 1) return squeeze(matmul(unsqueeze(a, {0}), b), {-2});
    return a.graph().add(op::MatMul{}, {a, b});
}

Value matrix_transpose(Value x) { return swap_axes(x, -2, -1); }

}  // namespace ortrain
