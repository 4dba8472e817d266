#pragma once

#include "train/task.h"

namespace ortrain {

/// What the model alone tells of a task's first target, before there is data.
struct TargetSignature {
    std::optional<int64_t> classes;  ///< the extent of its class axis, unless the data decides that
    LossKind default_loss = LossKind::CrossEntropy;  ///< where the settings name none

    static TargetSignature of(const Task& task);
};

}  // namespace ortrain
