#pragma once

#include <string>
#include <vector>

#include "onnx/onnx_graph.h"

/// Checksums that tell whether a graph was edited. Training graphs store them, so they must never change.
namespace ortrain {

/// Of what the graph computes from its inputs and from these initializers, whose values do not count. Nor do
/// the names and the order of its nodes, or the shapes that it declares.
std::string digest_of_graph(const OnnxGraph& graph, const std::vector<std::string>& parameters);

/// Of those values.
std::string digest_of_values(const OnnxGraph& graph, const std::vector<std::string>& parameters);

}  // namespace ortrain
