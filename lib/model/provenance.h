#pragma once

#include "model/model_setup.h"

/// What a trained model carries as metadata, so that no later command needs flags repeated.
namespace ortrain {

/// For Model::save_trained(). `loss` is what later commands are to score it by, and `preprocessing` that of
/// the training data, if it had any.
Metadata provenance_of(const ModelSetup& setup, const Settings& loss, const std::string& preprocessing);

/// Whether ortrain trained the model. Its record then outranks the files that it was published with.
bool is_trained(const Model& model);

/// The task and the loss that the model was trained on. For a model that ortrain has not trained,
/// config.json's problem_type may give a loss.
Settings known_loss(const Model& model);

/// The inputs that were set when it was trained.
std::map<std::string, double> recorded_inputs(const Model& model);

/// Empty where the model has none. Under a new head, only what its body needs.
std::string stored_preprocessing(const ModelSetup& setup);

/// The classes, or else the columns that several outputs learnt.
Names output_names(const std::string& preprocessing);

}  // namespace ortrain
