#pragma once

#include "data/reading.h"

namespace ortrain {

/// Adds the array "labels": for each of `reading.contents.files`, the class that its first folder names.
void encode_folder_labels(const std::filesystem::path& folder, Reading& reading);

}  // namespace ortrain
