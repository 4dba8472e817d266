#pragma once

#include "ops/attention.h"

namespace ortrain {

/// The positions of one example that are computed. It has the tokens of [begin, own) in common with the span
/// before it, and those of [own, end) are the next in the packed list.
struct Span {
    int64_t example = 0;
    int64_t begin = 0;
    int64_t own = 0;
    int64_t end = 0;
};

}  // namespace ortrain

namespace ortrain::op {

/// q, k, v, bias, places, spans -> y. It is the Attention of a padded batch, on a list of its distinct
/// tokens.
///
/// q, k, v and y are [heads..., tokens, width], and the bias broadcasts to [examples, heads..., length,
/// length]. The places, [examples, length], give each position's token, and the spans, [examples, 4], are a
/// Span for each example. The bias must hide the keys outside a span. A token that no span owns gets zeros.
struct PackedAttention {
    static constexpr std::string_view name = "PackedAttention";
    Attention padded;

    static Type infer(Inputs inputs) { return Attention::infer(inputs); }
    Gradients gradient(const Node& node, Value dy) const;
    bool operator==(const PackedAttention&) const = default;
};

/// q, k, v, bias, dy, places, spans -> dq, dk, dv
struct PackedAttentionGrad {
    static constexpr std::string_view name = "PackedAttentionGrad";
    static constexpr GradientRule gradient = GradientRule::Missing;
    Attention padded;

    static std::vector<Type> infer(Inputs inputs) { return AttentionGrad::infer(inputs); }
    bool operator==(const PackedAttentionGrad&) const = default;
};

/// The bias has none, so it must not be trained.
inline Gradients PackedAttention::gradient(const Node& node, Value dy) const {
    Values inputs = node.inputs;
    inputs.insert(inputs.begin() + 4, dy);
    return node.graph->add(PackedAttentionGrad{padded}, std::move(inputs)).node().outputs();
}

}  // namespace ortrain::op
