#pragma once

#include "data/encoders/scenes.h"

/// Two folders of images that are paired by name, such as images/ and masks/.
namespace ortrain {

/// What the two folders may be called, the usual name first.
struct PairedFolders {
    std::span<const std::string_view> images;
    std::span<const std::string_view> partners;
    std::string_view partner;  ///< what messages call one

    bool are_among(const Names& folders) const;
};

struct ImagePairs {
    ImageFileSet images;
    ImageFileSet partners;  ///< one for each image, or none where no labels are wanted
};

/// The images become `reading.contents.files`. One with no partner is an Error, and so is one whose partner
/// has other proportions. Where no labels are wanted, any folder of images will do, and so will one image.
ImagePairs open_image_pairs(const std::filesystem::path& path, const PairedFolders& names, Reading& reading);

/// The folder within `root` that has one of the names, in any letter case. Empty where there is none.
std::filesystem::path folder_named(const std::filesystem::path& root,
                                   std::span<const std::string_view> names);

/// Those of a folder, or one image, as `reading.contents.files`.
ImageFileSet open_image_set(const std::filesystem::path& path, Reading& reading);

/// To within a pixel of the smaller.
bool are_in_proportion(ImageSize a, ImageSize b);

}  // namespace ortrain
