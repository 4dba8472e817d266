#pragma once

#include "graph/computation.h"
#include "program/program.h"
#include "program/provider.h"

namespace ortrain {

/// What a Program gives up for memory.
struct Economy {
    int64_t micro_batches = 1;
    int64_t recomputed_bytes = 0;  ///< how far recomputation should lower the peak
};

/// The first half of compiling, which no economy changes: lowering, and the fusion of chains. Activations are
/// stored as the given type.
Program draft_program(const Computation& computation, const Provider& provider,
                      DType activations = DType::F32);

struct FinishedProgram {
    Program program;
    int recomputed = 0;  ///< the buffers that are made twice for the economy's sake
};

/// The second half: recomputation, chunks, and the fusion of what walks the same memory.
FinishedProgram finish_program(Program draft, const Provider& provider, const Economy& economy = {});

}  // namespace ortrain
