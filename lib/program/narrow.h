#pragma once

#include "program/program.h"

namespace ortrain {

/// Mixed precision: stores as `dtype`, fp16 or bf16, the float32 activations and gradients that lie between
/// GEMMs with weights. Kernels go on computing in float32. Weights, their gradients, totals, masks and
/// positions keep all their bits.
void narrow(Program& program, DType dtype);

/// Gives the chosen buffers of float32, and every view of them, that type.
void store_as(Program& program, const std::vector<bool>& chosen, DType dtype);

}  // namespace ortrain
