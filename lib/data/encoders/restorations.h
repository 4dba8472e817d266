#pragma once

#include "data/sources/image_pairs.h"

namespace ortrain {

extern const PairedFolders restoration_folders;

/// How the examples make up the images that are restored. All is measured in the pixels of the model's
/// output.
struct Restorations {
    /// One example.
    struct Tile {
        int64_t file = 0;
        int64_t top = 0;  ///< within the image
        int64_t left = 0;
        Crop kept;  ///< the part of itself that lies nearer to its centre than to a neighbour's
    };

    ImageLayout layout;
    Normalization normalization;
    std::vector<Tile> tiles;       ///< those of one file in a row
    std::vector<ImageSize> sizes;  ///< of each file's result
    bool is_stretched = false;     ///< so that a file's one tile is to be resized to that
    bool has_16_bits = false;

    /// Within a part of two examples, as pixels from 0 to 1.
    double mean_squared_error(std::span<const float> a, std::span<const float> b, const Crop& part) const;
};

/// The PSNR. A perfect image has 100.
double decibels_of(double mean_squared_error);

/// What the model gives for one example.
struct RestoredOutput {
    FieldSpec field;
    std::optional<Normalization> normalization;  ///< where the graph shows it; else it is the input's
};

/// Images are cut into tiles of the model's size, unless it `stretches` them, and their targets become
/// "labels".
void read_restorations(const std::filesystem::path& path, bool stretches,
                       const std::function<RestoredOutput(const Extents&)>& output_for, Reading& reading);

}  // namespace ortrain
