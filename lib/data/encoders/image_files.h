#pragma once

#include "data/reading.h"
#include "formats/image.h"

namespace ortrain {

/// Settles how the model takes images, and adds the lazy array that decodes `reading.contents.files`, which
/// are in `folder` and have these facts.
void encode_image_files(const std::filesystem::path& folder, std::span<const ImageFacts> facts,
                        Reading& reading);

}  // namespace ortrain
