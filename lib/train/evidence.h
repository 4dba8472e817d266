#pragma once

#include "recipe/recipe.h"
#include "train/trainer.h"

/// What a run's recipe is chosen from.
namespace ortrain {

/// All but the probe.
Evidence evidence_of(const TrainingPlan& plan, int64_t step_count);

/// Whether one more step adds little to a run of that many: they are many, or it is quick. All ranks call it.
bool can_afford_probe(const TrainingPlan& plan, int64_t steps, World* world);

/// Measures the first batch's loss and gradient, by a step at the rate 0. That moves the optimizer's state
/// and the running statistics, so the trainer is good for nothing afterwards. Nothing where they are not
/// finite.
std::optional<Outcome> probe_gradient(Trainer& trainer, const FedBatch& first);

/// Whether no --precision was given, and bf16 would take at most about two thirds of the time.
bool is_much_faster_in_bf16(const TrainingPlan& plan);

}  // namespace ortrain
