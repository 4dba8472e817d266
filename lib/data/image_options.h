#pragma once

#include <cstdint>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <vector>

namespace ortrain {

/// Pixels from 0 to 1 become (pixel - mean) / deviation. Each list has one number, or one for each channel.
struct Normalization {
    std::vector<double> mean{0};
    std::vector<double> deviation{1};

    static Normalization imagenet() { return {{0.485, 0.456, 0.406}, {0.229, 0.224, 0.225}}; }

    bool operator==(const Normalization&) const = default;
};

struct ImageSize {
    int64_t height = 0;
    int64_t width = 0;

    bool operator==(const ImageSize&) const = default;
};

struct Augmentation {
    bool crop = false;
    bool flip = false;
};

/// What the user says about images.
struct ImageOptions {
    std::optional<ImageSize> image_size;
    std::optional<Normalization> normalization;
    Augmentation augmentation;
};

/// How an image becomes the model's input, as a trained model records it.
struct ImageTransform {
    ImageSize size;
    int64_t channels = 3;
    Normalization normalization;

    static ImageTransform from_json(const nlohmann::json& json);
    nlohmann::json to_json() const;
};

}  // namespace ortrain
