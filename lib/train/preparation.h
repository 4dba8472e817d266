#pragma once

#include "train/loop.h"

namespace ortrain {

/// Fills in what the loop needs of its job before that is compiled: the clipping of a recipe that is still to
/// be chosen, and whatever the run that it resumes had settled.
void prepare_for_loop(const LoopOptions& loop, Settings& settings, JobOptions& job);

}  // namespace ortrain
