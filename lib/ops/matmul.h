#pragma once

#include "graph/graph.h"

namespace ortrain::op {

/// [batch..., m, k] x [batch..., k, n], where the batch axes broadcast. Both have at least two axes.
struct MatMul {
    static constexpr std::string_view name = "MatMul";
    static constexpr bool broadcasts = true;

    static Type infer(Inputs inputs);
    static Gradients gradient(const Node& node, Value dy);
    bool operator==(const MatMul&) const = default;
};

/// a, b, wanted -> a b, for two matrices and a bool for each row of the result. Nothing may depend on the
/// other rows, so they need not be computed.
struct MaskedMatMul {
    static constexpr std::string_view name = "MaskedMatMul";

    static Type infer(Inputs inputs) { return MatMul::infer(inputs.first(2)); }
    static Gradients gradient(const Node& node, Value dy);
    static Value expand(const Node& node);
    bool operator==(const MaskedMatMul&) const = default;
};

}  // namespace ortrain::op

namespace ortrain {

/// NumPy's matmul, vectors included.
Value matmul(Value a, Value b);

/// Swaps the last two axes.
Value matrix_transpose(Value x);

}  // namespace ortrain
