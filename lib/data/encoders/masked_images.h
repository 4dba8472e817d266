#pragma once

#include "data/encoders/mask_legend.h"
#include "data/sources/image_pairs.h"

namespace ortrain {

extern const PairedFolders mask_folders;

/// The originals of images that are to be segmented.
struct MaskedImages {
    std::vector<ImageSize> sizes;
    MaskLegend legend;
};

/// Images are stretched to the model's size, and their masks become "labels" of that size. `classes_for`
/// gives the number of classes that the model has for an example of some shape.
void read_masked_images(const std::filesystem::path& path, MaskOptions options,
                        const std::function<int64_t(const Extents&)>& classes_for, Reading& reading);

}  // namespace ortrain
