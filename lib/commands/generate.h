#pragma once

#include "generate/generator.h"
#include "tasks/task.h"
#include "train/training_plan.h"

namespace ortrain {

struct GenerateOptions {
    std::string prompt;
    std::string system;
    bool is_raw = false;  ///< without the chat template
    std::filesystem::path tokenizer;
    SamplingOptions sampling;
    ProviderOptions provider;
};

void declare(OptionSet& options, GenerateOptions& generate);

constexpr std::string_view cut_short_note =
    "the text was cut short by --max-new-tokens, or by the model's own limit";

/// Returns whether the model ended the text itself.
bool generate_with_model(const ModelSource& source, const GenerateOptions& options,
                         const Generator::Listener& listener, const Log& log);

/// What `predict` gives for a model with an encoder: each example's answer, as CSV.
std::string answers_of(const TaskPtr& task, const PlanOptions& options, const Log& log);

}  // namespace ortrain
