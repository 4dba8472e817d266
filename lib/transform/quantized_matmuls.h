#pragma once

#include "graph/graph.h"

namespace ortrain {

/// The values, with each matmul by dequantized weights made one operator, which unpacks a block of them at a
/// time. They then never exist as floats. It comes after autodiff.
Values fuse_dequantization(Inputs values);

}  // namespace ortrain
