#pragma once

#include "report/gallery.h"
#include "train/progress.h"

namespace ortrain {

/// What the model that a run wrote makes of some validation examples, or else of training ones, and its worst
/// mistakes. None where the task has nothing to draw.
std::vector<Gallery> illustrate(const TrainingPlan& plan, const RunReport& report, const Log& log);

}  // namespace ortrain
