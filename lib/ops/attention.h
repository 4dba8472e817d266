#pragma once

#include "graph/graph.h"

namespace ortrain::op {

/// softmax(scale * q k^T + bias) v, for q [batch..., m, d], k [batch..., n, d] and v [batch..., n, e]. The
/// bias broadcasts to [batch..., m, n]. Kept whole, neither it nor its gradient ever stores a matrix of that
/// size.
struct Attention {
    static constexpr std::string_view name = "Attention";
    static constexpr bool broadcasts = true;
    double scale = 1;
    bool zero_if_all_masked = false;  ///< as in Softmax

    static Type infer(Inputs inputs);
    Gradients gradient(const Node& node, Value dy) const;
    Value expand(const Node& node) const;
    bool operator==(const Attention&) const = default;
};

/// q, k, v, bias, dy -> dq, dk, dv. Expand it before differentiating again.
struct AttentionGrad {
    static constexpr std::string_view name = "AttentionGrad";
    static constexpr GradientRule gradient = GradientRule::Missing;
    Attention forward;

    static std::vector<Type> infer(Inputs inputs);
    Values expand(const Node& node) const;
    bool operator==(const AttentionGrad&) const = default;
};

}  // namespace ortrain::op

namespace ortrain {

/// The batch axes of all four broadcast against each other.
Value fused_attention(Value q, Value k, Value v, Value bias, const op::Attention& attention);

}  // namespace ortrain
