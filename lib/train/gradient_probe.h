#pragma once

#include "train/runner.h"

namespace ortrain {

/// Whether one more step adds little to a run of that many: they are many, or it is quick. All ranks call it.
bool can_afford_probe(const Job& job, int64_t steps, World* world);

/// Measures the first batch's loss and gradient, by a step at the rate 0. That moves the optimizer's state
/// and the running statistics, so the runner is good for nothing afterwards. Nothing where they are not
/// finite.
std::optional<Outcome> probe_gradient(Runner& runner);

}  // namespace ortrain
