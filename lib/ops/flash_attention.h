#pragma once

#include "graph/graph.h"
#include "ops/flash_options.h"

/// Attention as a GPU's libraries take it (Dao et al., "FlashAttention", 2022).
namespace ortrain::op {

/// q, k, v, [bias], [seed] -> y
///
/// q is [batch, heads, m, d], and k and v are [batch, shared heads, n, d or e], each head of which serves a
/// run of q's. The bias is finite, broadcasts to [batch, heads, m, n] and has no gradient. Dropout's seed is
/// one int64.
struct FlashAttention {
    static constexpr std::string_view name = "FlashAttention";
    FlashOptions options;

    static Type infer(Inputs inputs);
    Gradients gradient(const Node& node, Value dy) const;
    Value expand(const Node& node) const;
    bool operator==(const FlashAttention&) const = default;
};

/// The same, with a second result for the gradient: the log-sum-exp of each query's scores, as float32
/// [batch, heads, m, 1].
struct FlashAttentionPass {
    static constexpr std::string_view name = "FlashAttentionPass";
    static constexpr GradientRule gradient = GradientRule::Missing;
    FlashOptions options;

    static std::vector<Type> infer(Inputs inputs);
    bool operator==(const FlashAttentionPass&) const = default;
};

/// q, k, v, [bias], [seed], dy, y, log-sum-exp -> dq, dk, dv
struct FlashAttentionGrad {
    static constexpr std::string_view name = "FlashAttentionGrad";
    static constexpr GradientRule gradient = GradientRule::Missing;
    FlashOptions options;

    static std::vector<Type> infer(Inputs inputs);
    bool operator==(const FlashAttentionGrad&) const = default;
};

}  // namespace ortrain::op
