#pragma once

#include "train/loop.h"

/// What the commands run and plan share with the library's calls.
namespace ortrain {

/// `plan` takes all that `run` does, so that one command line serves both.
struct RunOptions {
    Settings settings;
    PlanOptions plan;
    LoopOptions loop;

    // Each may be empty.
    std::filesystem::path metrics;      ///< JSON Lines
    std::filesystem::path tensorboard;  ///< a folder of event files
    std::filesystem::path report;       ///< HTML
    std::filesystem::path trace;        ///< Chrome's trace events
};

/// All but the output, which each command describes itself.
void declare(OptionSet& options, RunOptions& run);

/// Compiles a run within its budget, as the loop needs it: with the clipping of a recipe that is still to be
/// chosen, and with whatever the run that it resumes had settled.
TrainingPlan plan_run(const ModelSource& source, const RunOptions& options, const Log& log);

/// Trains, and writes every file that the options name.
RunReport run(const TrainingPlan& plan, RunOptions options, Observer& observer, const Log& log,
              World* world = nullptr);

}  // namespace ortrain
