#pragma once

#include "model/model_setup.h"

namespace ortrain {

/// Of the inputs that take the target's tokens. The others take the source's.
constexpr std::string_view decoder_prefix = "decoder_";

bool has_encoder(const Model& model);

/// Whether it has an encoder that reads a sound or an image, and no tokens.
bool transcribes(const Model& model);

/// The token that such a model's decoder begins with: by the settings, or else the model's files.
int32_t decoder_start(const ModelSetup& setup);

}  // namespace ortrain
