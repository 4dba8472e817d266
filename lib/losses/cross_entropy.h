#pragma once

#include "graph/graph.h"

namespace ortrain {

/// Of each label, under logits whose classes are on the last axis. It is zero where the label is negative,
/// and the projection that makes the logits skips those rows.
Value negative_log_likelihoods(Value logits, Value labels);

}  // namespace ortrain
