#pragma once

#include "data/encoders/augmentation.h"
#include "data/encoders/image_files.h"

/// Examples that are put together from image files. An image, its mask, its target and its boxes all follow
/// one Scene, and so move together.
namespace ortrain {

/// Files of one folder.
struct ImageFileSet {
    std::filesystem::path folder;
    Names files;
    std::vector<ImageFacts> facts;

    std::filesystem::path path(int64_t file) const { return folder / files[file]; }
    std::vector<ImageSize> sizes() const;
};

/// A part of one file, and where it lies in the example.
struct Piece {
    int64_t file = 0;
    ImageSize whole;  ///< the size at which the resizing's source is measured
    Resizing resizing;
    int64_t top = 0;
    int64_t left = 0;

    /// The same part of the file at another size: reduced by its decoder, or its partner.
    Resizing resizing_of(ImageSize actual, Resample resample) const;
};

struct Scene {
    std::vector<Piece> pieces;
    bool flipped = false;
    Tint tint;

    /// One piece that fills the example.
    static Scene stretched(int64_t file, ImageSize whole, const Viewpoint& view, ImageSize size);
};

using Staging = std::function<Scene(int64_t row, const Selection&)>;

/// Adds the lazy array of that many examples. A letterbox is grey where no piece lies, and a tile repeats its
/// edges.
void encode_scenes(const ImageFileSet& files, const ImageInput& input, int64_t examples, Staging staging,
                   Reading& reading, bool is_random = false);

/// Grey images fill every channel.
template <class Sample>
void paste(const Raster<Sample>& image, const Crop& part, Raster<Sample>& canvas, int64_t top, int64_t left) {
    for (int64_t y = 0; y < part.size.height; ++y) {
        const Sample* from = image.row(part.top + y) + part.left * image.channels;
        Sample* to = canvas.row(top + y) + left * canvas.channels;
        if (image.channels == canvas.channels) {
            std::copy_n(from, part.size.width * image.channels, to);
        } else {
            for (int64_t at = 0; at < part.size.width * canvas.channels; ++at)
                to[at] = from[at / canvas.channels];
        }
    }
}

}  // namespace ortrain
