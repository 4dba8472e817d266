#pragma once

#include "runtime/evaluate.h"

namespace ortrain {

/// A position whose scores depend on a later token.
struct Lookahead {
    int position = 0;
    int token = 0;
};

/// Follows the tokens, an op::Input with its positions on the last axis, through the graph and its masks to
/// the scores, which have theirs on `time_axis`. Shapes are concrete, and no weight is read.
///
/// The analysis follows only what is certain, so a causal model is never accused. `feeds` are for the inputs
/// that masks are made from, the tokens among them.
std::optional<Lookahead> find_lookahead(Value scores, int time_axis, Value tokens, Feeds feeds);

}  // namespace ortrain
