#pragma once

#include "train/training_plan.h"

namespace ortrain {

/// What an earlier `plan --json` says of its memory.
struct Baseline {
    std::filesystem::path path;
    int64_t total = 0;
    std::map<std::string, int64_t> at_peak;  ///< by layer, and for what is beside the arena
};

Baseline read_baseline(const std::filesystem::path& path);

/// Returns a sentence on how the plan's total compares. Growth by more than the given share is an Error of
/// the kind Limit, which names the layers that grew.
std::string check_growth(const TrainingPlan& plan, const Baseline& before, double most_growth);

}  // namespace ortrain
