#pragma once

#include "onnx/onnx_graph.h"

namespace ortrain {

/// Replaces each of these inputs by a constant that is filled with its number. An input that the graph lacks,
/// or a number that its type cannot hold, is an Error.
void set_inputs(OnnxGraph& graph, const std::map<std::string, double>& numbers);

}  // namespace ortrain
