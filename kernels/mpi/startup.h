#pragma once

#include "kernels/mpi/library.h"

namespace ortrain::mpi {

/// Initialises MPI, and finds this process among the ranks.
Ranks start_up(Library& mpi);

}  // namespace ortrain::mpi
