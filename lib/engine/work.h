#pragma once

#include "engine/step.h"
#include "runtime/budget.h"

namespace ortrain {

/// One for each computation of step.h, and the survey of surveyor.h. The frozen layers are run for Train or
/// Accumulate, or else for Evaluate.
enum class Work : uint8_t {
    Train,
    Accumulate,
    Update,
    Count,
    Evaluate,
    Predict,
    FrozenForTraining,
    FrozenForEvaluation,
    Survey
};

inline bool differentiates(Work work) { return work == Work::Train || work == Work::Accumulate; }

/// Some work on batches of one shape.
struct Step : Fitted {
    Work work = Work::Train;
    int64_t batch_size = 0;
    std::vector<Head> heads;
    std::vector<Head> answers;
    std::vector<SharedRows> shared;
    Values data;  ///< the op::Inputs that a batch fills: the model's, and the labels
    Computation computation;
};

}  // namespace ortrain
