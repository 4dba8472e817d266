#pragma once

#include "program/program.h"

namespace ortrain {

/// Mixed precision for tensor cores, which multiply only factors of one type. A float32 factor of a GEMM that
/// reads or writes `dtype` is stored in that type if nothing else reads it, and otherwise rounded once for
/// all the GEMMs of the step, as weights are.
void round_factors(Program& program, DType dtype);

}  // namespace ortrain
