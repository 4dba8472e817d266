#pragma once

#include <optional>

#include "kernels/mpi/mpi_plugin.h"

namespace ortrain {

/// What a launcher has told this process through its environment.
struct Launch {
    const char* variable = nullptr;  ///< the one that gave it away
    std::optional<int64_t> ranks;    ///< not every launcher tells
    std::optional<MpiAbi> abi;       ///< none where no MPI can join its processes
};

/// Nothing for a process on its own.
std::optional<Launch> detect_launch();

}  // namespace ortrain
