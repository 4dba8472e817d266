#pragma once

#include "kernels/mpi/mpi_plugin.h"
#include "options/fingerprint.h"
#include "train/training_plan.h"

namespace ortrain {

/// The processes that mpiexec or srun started together, or null for one on its own, which loads no MPI.
/// A launcher whose processes cannot be joined is an Error.
std::unique_ptr<MonitoredWorld> join_world(const ReportFault& report);

/// Gives the options this rank's place, its share of the machine's cores, and its GPU. All ranks call it.
void take_place(World& world, PlanOptions& options);

/// All ranks call it. Where any differs from the first, each throws an Error that says how.
void check_agreement(World& world, const Fingerprint& fingerprint);

}  // namespace ortrain
