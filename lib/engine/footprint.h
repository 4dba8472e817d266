#pragma once

#include "engine/program_cache.h"

namespace ortrain {

/// An upper estimate of the resident memory of one rank's run or, on a GPU, of the device's. In bytes.
struct Footprint {
    int64_t arena = 0;
    int64_t model = 0;    ///< the weights that are not mapped, and copies on their way to or from the file
    int64_t data = 0;     ///< the data sets, their order, and a batch on its way to the arena
    int64_t process = 0;  ///< code, threads, graphs and prepared kernels

    int64_t total() const { return checked_add(arena, model + data + process); }
};

/// Without data, and on one rank.
Footprint footprint_of(const ProgramCache& programs, int threads);

/// By how much a footprint would pass the budget, if the arena were that of another Executable for the step.
Excess excess_in_place_of(const Step& step, const Footprint& footprint, int64_t max_memory);

}  // namespace ortrain
