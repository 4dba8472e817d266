#pragma once

#include <cstdint>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/wording.h"
#include "formats/image_raster.h"
#include "options/option.h"

namespace ortrain {

/// Pixels from 0 to `white` become (pixel - mean) / deviation. Each list has one number, or one for each
/// channel in the model's order.
struct Normalization {
    std::vector<double> mean{0};
    std::vector<double> deviation{1};
    double white = 1;
    bool bgr = false;  ///< blue is the first channel

    static Normalization imagenet() { return {{0.485, 0.456, 0.406}, {0.229, 0.224, 0.225}}; }
    static Normalization raw() { return {.white = 255}; }
    static Normalization caffe() { return {{103.939, 116.779, 123.68}, {1}, 255, true}; }

    /// "none", or one of those three.
    static std::optional<Normalization> named(std::string_view name);

    bool suits(int64_t channels) const;

    /// From 0 to 1, for a value of that channel.
    double pixel_of(double value, int64_t channel) const;

    bool operator==(const Normalization&) const = default;
};

/// As the value of --normalize.
std::string format_as(const Normalization& normalization);

/// Pillow's filters, by its numbers.
enum class Resample : uint8_t { Nearest, Lanczos, Bilinear, Bicubic, Box, Hamming };

std::optional<Resample> resample_named(std::string_view name);

/// An image is resized, and the model sees the centre of the result.
struct CentreCrop {
    enum class Resize : uint8_t {
        Stretch,       ///< to `size`
        ShortestEdge,  ///< to the shorter side of `size`, in proportion
        None,
    };

    Resize resize = Resize::Stretch;
    ImageSize size;
    bool rounds_to_even = false;  ///< half of an odd margin, as torchvision does; transformers rounds down
};

struct Augmentation {
    bool crop = false;
    bool flip = false;
    bool colour = false;
    bool mosaic = false;
    bool is_given = false;  ///< or a task may have its own default

    bool any() const { return crop || flip || colour || mosaic; }
};

/// How an image of any size comes to have the model's.
enum class Framing : uint8_t {
    Stretch,
    Letterbox,  ///< resized in proportion, between grey bars
    Tiles,      ///< cut up, at its own scale
};

/// What the user says about images.
struct ImageOptions {
    std::optional<ImageSize> image_size;
    std::optional<Normalization> normalization;
    Augmentation augmentation;
    bool skips_bad_images = false;

    Names given_flags() const;
};

/// All but --augment.
void declare(OptionSet& set, ImageOptions& options);
void declare(OptionSet& set, Augmentation& augmentation);

/// How an image becomes the model's input, as a trained model records it.
struct ImageTransform {
    ImageSize size;
    int64_t channels = 3;
    Normalization normalization;
    Resample resample = Resample::Bilinear;
    std::optional<CentreCrop> crop;  ///< without one, the whole image is stretched to `size`
    bool blends_alpha = true;        ///< or drops it
    bool keeps_16_bits = true;       ///< or their upper byte
    Framing framing = Framing::Stretch;

    /// The crop follows, so that it shows the same part of an image.
    void set_size(ImageSize other);

    static ImageTransform from_json(const nlohmann::json& json);
    nlohmann::json to_json() const;
};

}  // namespace ortrain
