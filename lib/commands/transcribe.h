#pragma once

#include "metrics/evaluation.h"
#include "train/training_plan.h"

/// `predict` and `eval` for an encoder and a decoder that write down speech.
namespace ortrain {

/// Each example's transcript, as CSV.
std::string transcripts_of(const TaskPtr& task, const PlanOptions& options, const Log& log);

/// Adds WER and CER, if the plan's data has such transcripts. No step can give them: the model has to write
/// each text by itself.
Evaluation with_error_rates(Evaluation evaluation, const TrainingPlan& plan);

}  // namespace ortrain
