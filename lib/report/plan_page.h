#pragma once

#include "train/training_plan.h"

namespace ortrain {

/// One HTML page, with no script and nothing to fetch, that draws the largest step's arena by address and
/// time.
std::string plan_page(const TrainingPlan& plan);

}  // namespace ortrain
