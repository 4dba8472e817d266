#pragma once

#include "graph/graph.h"

namespace ortrain {

/// The values, with every norm that is spelled out in fp16 or bf16 operators computed in float32: the squares
/// or exponentials that it sums, the statistic, and its use on the activations. A square of 256 overflows
/// fp16. Do this before recognize_composites().
Values with_norms_in_float32(Inputs values);

}  // namespace ortrain
