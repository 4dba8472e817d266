#pragma once

#include "metrics/evaluation.h"
#include "train/training_plan.h"

/// What the commands eval and predict share with the library's calls.
namespace ortrain {

struct InferenceOptions {
    Settings settings;
    PlanOptions plan;
};

/// All but the data and the output, which each command describes itself.
void declare(OptionSet& options, InferenceOptions& inference);

/// A loss that is not finite is an Error of the kind Limit.
Evaluation evaluate_model(const ModelSource& source, const InferenceOptions& options, const Log& log);

/// Writes the answers to an .npz, a CSV file or a folder of images. With no path, it returns the CSV.
std::string predict_with_model(const ModelSource& source, const InferenceOptions& options,
                               const std::filesystem::path& output, const Log& log);

}  // namespace ortrain
