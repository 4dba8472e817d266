#pragma once

#include "train/loop_options.h"
#include "train/progress.h"

namespace ortrain {

/// Runs the plan's steps and writes the trained model, unless the data is synthetic. A loss or a weight that
/// is not finite is an Error of the kind Limit, and is never saved. So is a run that changed nothing. Of
/// several ranks, the first alone writes.
RunReport train(const TrainingPlan& plan, const LoopOptions& options, std::span<Observer* const> observers,
                const Log& log, World* world = nullptr);

}  // namespace ortrain
