#pragma once

#include "model/settings.h"
#include "onnx/edits.h"

/// From the flags that edit a model to the edits.
namespace ortrain {

/// Flags that make no sense together, or without another, are an Error.
void check_edits(const Settings& settings);

HeadOptions head_options(const Settings& settings, const std::string& target);
LoraOptions lora_options(const Settings& settings);

/// The weights that the edits added: a new head's, and the adapters' factors.
std::vector<std::string> fresh_weights(const Model& model);

}  // namespace ortrain
