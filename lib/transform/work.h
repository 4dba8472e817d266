#pragma once

#include "graph/graph.h"

namespace ortrain {

/// Those of a node's matmuls and convolutions, on concrete shapes. Whatever else it computes counts as free.
double multiply_adds(const Node& node);

}  // namespace ortrain
