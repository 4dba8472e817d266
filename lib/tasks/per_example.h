#pragma once

#include "tasks/objective.h"

namespace ortrain {

/// The objective of one example, added up over a batch, for a model that takes no more than one. Each of its
/// inputs gains the batch on axis 0.
Objective accumulate(const Objective& single, int64_t batch_size);

}  // namespace ortrain
