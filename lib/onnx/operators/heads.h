#pragma once

#include <cmath>

#include "onnx/operators/call.h"

/// What the attention operators share. Their tensors are [batch, heads, tokens, features] here.
namespace ortrain {

/// From [batch, tokens, heads * features], and back.
Value split_heads(Value x, int64_t heads);
Value merge_heads(Value x);

/// Each head of keys or values, once for every head of queries that shares it.
Value share_heads(Value x, const Dim& heads);

/// The tokens of a cache, where there is one, and then the new ones.
Value after_past(Value past, Value x);

/// The factor on the scores: the attribute "scale", or by default and for 0, 1 / sqrt(features).
Value score_scale(Call& call, Value query);

/// Bends scores to stay within the cap, where that is positive.
Value soft_cap(Value scores, double cap);

/// One attention, with its mask built up term by term. Every term broadcasts against the scores, which are
/// [batch, heads, queries, keys].
struct Attention {
    Value query;
    Value key;  ///< keys and values may have fewer heads, each of which serves a group of queries
    Value value;
    Value scale;
    Value mask;  ///< added to the scores
    Value sink;  ///< the score of one more key, whose value is zero
    std::function<Value(Value)> edit_scores = std::identity{};  ///< before the mask
    std::function<Value(Value)> edit_weights = std::identity{};
    std::optional<DType> softmax_dtype;

    /// The index of each query and of each key.
    Value query_positions() const;
    Value key_positions() const;

    void add_to_mask(Value term);

    /// Adds `penalty` where the condition does not hold.
    void allow(Value condition, double penalty = -HUGE_VAL);

    /// Hides from each query the keys after it. The first query comes after `past` keys.
    void make_causal(const Dim& past);
};

/// The stages of an attention, in order.
struct Attended {
    Value scores;
    Value edited;
    Value masked;
    Value weights;
    Value output;
};

/// matmul(softmax(scale * matmul(query, key^T) + mask), value). A query that sees no key gives zeros.
Attended attend(const Attention& attention);

/// Rotates pairs of features by angles of [batch, tokens, pairs]. A pair is two neighbours, or else one from
/// each half. Features beyond the pairs stay.
Value rotate(Value x, Value cosines, Value sines, bool neighbours);

}  // namespace ortrain
