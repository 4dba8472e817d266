#pragma once

#include <map>

#include "runtime/executable.h"

namespace ortrain {

/// What one run of a program asks of a GPU. It is counted, not timed.
struct Census {
    struct Tally {
        int64_t launches = 0;    ///< a call of a library counts as one
        int64_t map_bytes = 0;   ///< that Maps read and write, with each element once a launch
        int64_t copy_bytes = 0;  ///< of those, in Maps that only copy, cast or fill
        double flops = 0;
        double plain_flops = 0;  ///< of those, off the tensor cores

        void add(const Tally& more);
    };

    Tally whole;
    std::map<std::string, Tally> by_kind;
    std::vector<std::pair<std::string, Tally>> by_kernel;  ///< in the order of the run
    std::map<std::string, int64_t> fallbacks;              ///< the kernels that take one, by its reason
};

/// For an Executable whose provider stands for a ProviderOptions::card, and that has no collectives.
Census take_census(const Executable& executable);

}  // namespace ortrain
