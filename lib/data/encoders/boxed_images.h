#pragma once

#include "data/reading.h"

namespace ortrain {

/// Images are letterboxed to the model's size, which is `usual_size` where it is open. Their boxes become
/// "labels", as data/boxes.h lays them out.
void read_boxed_images(const std::filesystem::path& path, ImageSize usual_size, Reading& reading);

}  // namespace ortrain
