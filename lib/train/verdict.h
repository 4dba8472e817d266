#pragma once

#include "train/progress.h"

/// Whether a run's steps, and the model that they led to, are any good.
namespace ortrain {

/// A loss that is not finite, or gradients that overflow at every scale, are an Error.
void check_step(const StepReport& step);

/// It is an Error where the model that would be written is the one that was read, or no step had a loss.
void check_learnt(const TrainState& state, const RunReport& report, bool had_loss);

/// Empty unless the trained model validates worse than it did before.
std::string setback_of(const RunReport& report);

}  // namespace ortrain
