#pragma once

#include "train/training_plan.h"

/// Holding a run to the memory that there is.
namespace ortrain {

/// The plan with the largest batch, if its options ask for that, and within their --max-memory. It says what
/// it gave up to fit. One that cannot is an Error of the kind Limit, with what would.
TrainingPlan within_budget(TrainingPlan plan, const Log& log);

/// The same Error for a plan that needs more than the machine or its control group has.
void check_machine(const TrainingPlan& plan);

}  // namespace ortrain
