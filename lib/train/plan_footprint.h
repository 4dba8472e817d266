#pragma once

#include "engine/footprint.h"
#include "train/training_plan.h"

namespace ortrain {

/// With the data, and what the ranks send each other.
Footprint footprint_of(const TrainingPlan& plan);

}  // namespace ortrain
