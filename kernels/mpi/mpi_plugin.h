#pragma once

#include <functional>
#include <memory>
#include <string>

#include "program/rank_monitor.h"

namespace ortrain {

/// The binary interfaces that MPI libraries come in. Intel MPI, MVAPICH and Cray MPICH have MPICH's.
enum class MpiAbi : uint8_t { Mpich, OpenMpi };

/// Prints why a job is about to be ended. It may be called on any thread.
using ReportFault = std::function<void(const std::string& message)>;

/// What a user who started the ranks in some other way is told.
constexpr const char* launch_remedy =
    "start the ranks with the mpiexec of MPICH or Open MPI, or with srun --mpi=pmi2 (MPICH) or --mpi=pmix "
    "(Open "
    "MPI). ORTRAIN_MPI_LIBRARY names the library that belongs to your launcher";

/// The entry of the mpi plugin. `usual` is the kind of library that goes with the launcher.
using JoinMpi = std::unique_ptr<MonitoredWorld>(MpiAbi usual, const ReportFault& report);

}  // namespace ortrain
