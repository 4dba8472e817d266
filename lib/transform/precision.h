#pragma once

#include <set>
#include <string>

#include "graph/computation.h"

namespace ortrain {

/// Holds the named parameters in float32 where they are stored as fp16 or bf16, so that small updates add up.
/// The model reads them through a cast.
Computation with_master_weights(Computation computation, const std::set<std::string>& trained);

/// Casts the operands of each float32 matmul or convolution that depends on a parameter to `dtype`, and its
/// result back. Matmuls of positions and masks stay exact.
Values with_matmuls_in(DType dtype, Inputs values);

/// Whether a gradient of the value passes through float16, where it would underflow unless it is scaled.
bool has_float16(Value loss);

}  // namespace ortrain
