#pragma once

#include "train/task.h"

namespace ortrain {

/// Refuses causal-lm for a model whose scores at some position depend on a later token. It would learn to
/// copy that token, with a loss near zero, and be of no use.
void check_causality(const Task& task);

}  // namespace ortrain
