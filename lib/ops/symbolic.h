#pragma once

#include <optional>

#include "graph/graph.h"
#include "ops/scalar.h"

/// Shape arithmetic. Operators on small tensors of known integers simplify to their result as they are built,
/// so that a Reshape knows its shape, and none of the arithmetic runs in a step.
namespace ortrain {

/// Larger tensors are data, not shapes.
constexpr int64_t most_known_elements = 64;

/// The elements in row-major order, where the value is a small constant of integers or bools, or an op::Dims.
std::optional<std::vector<Dim>> known_dims(Value x);

/// The node's result as known elements, each taken from its first input at the index that `source` gives.
/// No value where that input is not known, or the result is not small.
Value move_known(const Node& node, const std::function<Extents(const Extents& index)>& source);

/// Known results for the operators that do more than move elements of one input.
Value concat_known(const Node& node, int axis);
Value apply_known(const Node& node, ScalarOp function);
Value reduce_known(const Node& node, Combine combine);

}  // namespace ortrain
