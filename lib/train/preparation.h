#pragma once

#include "train/loop.h"

namespace ortrain {

/// Loads the model and compiles its job as the loop needs it: with the clipping of a recipe that is still to
/// be chosen, and with whatever the run that it resumes had settled.
Job prepare_job(const std::filesystem::path& model, Settings settings, JobOptions options,
                const LoopOptions& loop, const Log& log);

}  // namespace ortrain
