#pragma once

#include "engine/train_state.h"

namespace ortrain {

/// Takes what a model can use of an ortrain checkpoint, of ONNX Runtime's, or of a safetensors file of
/// weights.
void initialize_from(const std::filesystem::path& given, TrainState& state, const Log& log);

/// A fingerprint of the contents of such a file, or "none" for an empty path.
std::string describe_start(const std::filesystem::path& given);

}  // namespace ortrain
