#pragma once

#include "kernels/cpu/map_code.h"

namespace ortrain::cpu {

/// Whether a step has another value at each element of each tile.
inline bool fills_tile(const MapCode::Step& step, const Tiling& tiling) {
    return step.depth == std::ssize(tiling.loops) && step.varies_by_column &&
           (step.varies_by_row || tiling.rows == 1);
}

inline bool computes_whole_tile(const MapCode::Step& step, const Tiling& tiling) {
    return step.instruction.kind == Instruction::Kind::Apply && fills_tile(step, tiling);
}

/// Gives each run of plain arithmetic on whole tiles one fused loop. The steps whose values stay inside it
/// are left with no reader. `results` are the steps that the outputs read.
void fuse_steps(const kernel::Map& map, std::vector<MapCode::Step>& steps, const std::vector<int>& results,
                const Tiling& tiling);

}  // namespace ortrain::cpu
