#pragma once

#include "data/reading.h"
#include "formats/image.h"

namespace ortrain {

struct ImageFolder {
    std::filesystem::path path;
    std::vector<ImageFacts> facts;  ///< of each example
};

/// Lists the images of a folder with a folder for each class, as `reading.contents.files`. Where no labels
/// are wanted, any folder will do, and so will one image.
ImageFolder open_image_folder(const std::filesystem::path& path, Reading& reading);

/// Sorted, and without the hidden ones.
Names entries_of(const std::filesystem::path& folder);

bool is_folder(const std::filesystem::path& path);

}  // namespace ortrain
