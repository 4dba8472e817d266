#pragma once

#include "data/reading.h"

namespace ortrain {

/// Settles how the model takes sound, and adds the lazy arrays that decode `reading.contents.files`, which
/// are in `folder`: the samples or their features, and a mask if the model takes one.
void encode_sound_files(const std::filesystem::path& folder, Reading& reading);

}  // namespace ortrain
