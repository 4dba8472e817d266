#pragma once

#include "transform/tokens/token_axes.h"

namespace ortrain {

/// Bools in the shape of a known attention bias, with its keys spelled out: which of them a query sees. The
/// others lie so far below the best that their weights are exactly zero.
Value is_visible(Value bias, int64_t keys);

/// For each packed value that an unpacked node reads, or that is a result: bools of its rank that broadcast
/// to its shape, and are true wherever it may matter to the results. They depend on the data alone.
///
/// It is a backward pass, like autodiff, that knows what a mask, an ignored label and an index leave out. An
/// operator without a rule needs all of its inputs.
std::vector<std::pair<Value, Value>> demand_on_tokens(const TokenAxes& axes, Inputs results);

}  // namespace ortrain
