#pragma once

#include "graph/graph.h"

namespace ortrain {

/// A bias this low hides a key, and still fits every type of float.
constexpr double hiding_bias = -30000;

/// What holds for an attention's bias, whatever the data.
struct MaskFacts {
    bool is_causal = false;          ///< it hides every key after a query's own
    bool is_otherwise_zero = false;  ///< and does nothing else; or nothing at all, if it is not causal
    bool may_hide_all = true;        ///< it may be -inf along a whole row
};

/// Proves them by interval arithmetic, with the parts that depend on no data evaluated. The shapes are
/// concrete, and the bias broadcasts to [..., queries, keys].
MaskFacts facts_of_mask(Value bias, int64_t queries, int64_t keys);

}  // namespace ortrain
