#pragma once

#include <string>

#include "kernels/mpi/mpi_plugin.h"

namespace ortrain::mpi {

struct SharedLibrary {
    void* handle = nullptr;
    std::string path;
};

/// Loads for good $ORTRAIN_MPI_LIBRARY, or else a library of that kind: the one that was installed with the
/// launcher, or the one that the dynamic linker finds. Where there is none, the Error says what to install.
SharedLibrary open_library(MpiAbi abi);

}  // namespace ortrain::mpi
