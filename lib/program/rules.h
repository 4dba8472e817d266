#pragma once

#include "program/builder.h"

namespace ortrain {

/// A node about to become kernels.
struct Site {
    ProgramBuilder& builder;
    const Node& node;
    std::vector<View> inputs;
    DType dtype = DType::F32;  ///< of the first result
    Extents shape;
    const AxisOrder* wanted = nullptr;  ///< how its readers would like the result to lie, if they care
    std::vector<bool> is_read;          ///< for each result of a loop, which makes no others
};

/// Whether a node is lowered as it is. One that is not has an expansion.
bool has_lowering(const Node& node);

/// Emits the kernels that a node needs, if any, and returns where its results lie. The first is not empty.
std::vector<View> lower_node(const Site& site);

}  // namespace ortrain
