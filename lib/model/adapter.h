#pragma once

#include "model/model_setup.h"

/// What --lora trained, apart from its model: for Hugging Face's PEFT, and for ONNX Runtime.
namespace ortrain {

/// Makes the folder. A task whose result the adapter cannot hold is an Error. For use before training.
void prepare_adapter(const ModelSetup& setup, const std::filesystem::path& path);

/// A folder gets both forms, and a name that ends in .onnx_adapter only that one. It comes with the base
/// model that takes it. `trained` and `metadata` are what Model::save_trained() takes. Returns false where
/// ONNX Runtime's form cannot be written.
bool save_adapter(const ModelSetup& setup, const std::map<std::string, Tensor>& trained,
                  const Metadata& metadata, const std::filesystem::path& path);

}  // namespace ortrain
