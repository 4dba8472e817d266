#pragma once

#include "graph/graph.h"

/// Outputs that are probabilities already, however the exporter spelled them, and the logits behind them.
namespace ortrain {

/// Whether the value is a distribution over the axis, or the logarithm of one.
bool is_distribution(Value x, int axis);

/// Whether each element is a probability: a sigmoid or a softmax, or a mean, maximum or complement of such.
bool is_probability(Value x);

/// What has the value as its softmax along the axis, where it is probabilities or their LogSoftmax; and else
/// the value itself.
Value softmax_logits(Value x, int axis);

/// What has the value as its sigmoid, where it is probabilities; and else the value itself.
Value sigmoid_logits(Value x);

}  // namespace ortrain
