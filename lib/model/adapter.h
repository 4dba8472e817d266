#pragma once

#include "model/model_setup.h"

/// What --lora trained, as a folder that Hugging Face's PEFT loads.
namespace ortrain {

/// A task whose result such a folder cannot hold is an Error. For use before training.
void check_adapter(const ModelSetup& setup);

/// Writes adapter_config.json and adapter_model.safetensors, and makes the folder if need be. `trained` is
/// what Model::save_trained() takes.
void save_adapter(const ModelSetup& setup, const std::map<std::string, Tensor>& trained,
                  const std::filesystem::path& folder);

}  // namespace ortrain
