#pragma once

#include <map>
#include <set>
#include <string>

#include "onnx/file/stored.h"

namespace ortrain {

/// Where a file keeps an initializer, or the value of a Constant node.
struct Home {
    int graph = 0;     ///< counted as graphs_of() does
    std::string name;  ///< within that graph

    auto operator<=>(const Home&) const = default;
};

struct Decoded {
    /// No two values share a name, even in different subgraphs. Those of the main graph keep theirs.
    OnnxGraph graph;

    /// By the names in `graph`. What the body of a function stores has none, since all its calls share it.
    std::map<std::string, Home> homes;

    /// What PyTorch says a value was: "PARAMETER", "BUFFER" or "CONSTANT_TENSOR".
    std::map<std::string, std::string> declared_kinds;

    /// The tensors that the file stores in four bits, and `graph` in eight.
    std::set<std::string> nibbles;

    std::string producer;
    int opset = 0;  ///< of the standard's domain; where the file imports none, one that it could
};

/// Inlines the functions, sorts the nodes, and checks that each value is defined once.
Decoded decode(const StoredModel& model);

}  // namespace ortrain
