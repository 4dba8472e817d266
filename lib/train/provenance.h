#pragma once

#include "train/objective.h"

/// What a trained model carries as metadata, so that no later command needs flags repeated.
namespace ortrain {

/// For Model::save_trained(). `preprocessing` is that of the training data, if it had any, and the `heads`
/// have the losses that were chosen by default.
Metadata provenance_of(const Task& task, const std::string& preprocessing, std::span<const Head> heads = {});

/// Whether ortrain trained the model. Its record then outranks the files that it was published with.
bool is_trained(const Model& model);

/// Task::load(), with the loss that the model was trained on, unless the settings name another or a new head.
/// For a model that ortrain has not trained, config.json's problem_type may give one.
Task load_trained(const std::filesystem::path& path, const Settings& settings, const Log& log);
Task load_trained(const Model& model, const Settings& settings, const Log& log);

/// Empty where the model has none. Under a new head, only what its body needs.
std::string stored_preprocessing(const Task& task);

}  // namespace ortrain
