#pragma once

#include <unordered_map>

#include "graph/computation.h"

namespace ortrain {

/// What stands for a value of one graph in another.
using Copies = std::unordered_map<Value, Value>;

/// Builds the values again in another graph. `copies` may say what stands there for anything behind them, and
/// learns the rest.
Values copy_into(Graph& graph, Inputs values, Copies& copies);

/// One node, whose inputs have been copied. It gets the graph's current origin.
void copy_node(Graph& graph, const Node& node, Copies& copies);

/// Passes leave dead nodes behind. Those that run in a graph of their own take them along when they end.
Computation copy_into(Graph& graph, Computation computation);

}  // namespace ortrain
