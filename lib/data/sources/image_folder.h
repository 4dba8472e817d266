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

/// An image, an image that cannot be read, or neither.
struct ImageFinding {
    std::optional<ImageFacts> facts;
    int64_t file_bytes = 0;
    std::string fault;
};

std::vector<ImageFinding> examine_images(const std::filesystem::path& folder, const Names& files,
                                         Reading& reading);

/// The same for some files of a folder, where their labels lie elsewhere.
ImageFolder open_images(const std::filesystem::path& folder, const Names& files, Reading& reading);

/// The folder itself, unless it is divided into train, val and test.
std::filesystem::path part_to_read(const std::filesystem::path& folder, Reading& reading);

/// Those in the folder, or in its part for training.
Names peek_folders(const std::filesystem::path& folder);

/// At any depth, by their paths from the folder.
Names files_within(const std::filesystem::path& folder);

/// Sorted, and without the hidden ones.
Names entries_of(const std::filesystem::path& folder);

bool is_folder(const std::filesystem::path& path);

}  // namespace ortrain
