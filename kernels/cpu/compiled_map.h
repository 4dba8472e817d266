#pragma once

#include "kernels/cpu/map_code.h"

namespace ortrain::cpu {

struct CompiledMap {
    Tiling tiling;
    MapCode code;
};

/// Maps that differ only in where their operands lie share one, as those of a model's layers do.
std::shared_ptr<const CompiledMap> compiled_map(const Kernel& kernel);

}  // namespace ortrain::cpu
