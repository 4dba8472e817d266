#pragma once

#include "inputs/batch_loader.h"
#include "train/trainer.h"

/// Batch norms' running statistics, which follow the weights only as fast as their momentum lets them.
namespace ortrain {

struct Lag {
    double momentum = 0;  ///< the share of the statistics that a step keeps
    double stale = 0;     ///< the share that is still from before the run
};

/// Nothing unless the momentum is slow, and the steps too few for it.
std::optional<Lag> lag_of_statistics(const TrainingPlan& plan, int64_t steps);

/// Replaces them by their averages over the first few batches, with the weights as they stand. The
/// optimizer's state is spoilt.
void renew_statistics(Trainer& trainer, BatchLoader& loader);

}  // namespace ortrain
