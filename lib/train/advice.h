#pragma once

#include "train/progress.h"
#include "train/statistics.h"

/// What an experienced user would notice about a run that is likely to disappoint. Each gives a warning, or
/// else nothing.
namespace ortrain {

/// Before the first step: an export that has lost the batch norms which its training needs.
std::string advise_on_export(const TrainingPlan& plan, const Evidence& evidence);

/// After the last: running statistics that lag, in a run that leaves them so.
std::string advise_on_statistics(const Lag& lag);

struct Validation {
    int64_t step = 0;  ///< that it came after
    Evaluation evaluation;
};

/// A model that had already been better.
std::string advise_on_overfitting(const Validation& best, const Evaluation& last);

}  // namespace ortrain
