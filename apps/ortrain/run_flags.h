#pragma once

#include "apps/ortrain/command.h"
#include "commands/run.h"
#include "program/rank_monitor.h"

namespace ortrain::cli {

/// All that `run` takes. `plan` takes the same, so that one command line serves both.
struct RunFlags : RunOptions {
    std::filesystem::path model;
    bool json = false;
    bool profile = false;
    double rank_timeout = default_rank_timeout;

    void declare(OptionSet& options, std::string output_help);

    /// With no model named, takes the only training graph in the current folder.
    TrainingPlan compile(const Log& log) const;
};

}  // namespace ortrain::cli
