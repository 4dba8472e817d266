#pragma once

#include "program/program.h"

namespace ortrain {

/// Runs stretches of kernels a few rows or examples at a time, so that the large tensors between them never
/// exist whole and their pieces stay in the cache. An output projection and its cross-entropy are such a
/// stretch, and so is all between two batch norms. Only the order of sums changes.
///
/// Pieces aim at `piece_bytes`, but are no smaller than a GEMM needs for its speed.
void chunk_large_tensors(Program& program, int64_t piece_bytes);

/// Chunks as much of the step as no sum over the batch interrupts, in that many pieces.
void chunk_batch(Program& program, int64_t pieces);

}  // namespace ortrain
