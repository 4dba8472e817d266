#pragma once

#include "data/encoders/image_settings.h"
#include "data/model_files.h"

namespace ortrain {

/// What the files beside a model say about its images: transformers' preprocessor_config.json, or timm's
/// config.json.
struct ImageConfig {
    std::filesystem::path file;  ///< empty where none says anything
    std::optional<ImageSize> size;
    Resample resample = Resample::Bilinear;
    std::optional<CentreCrop> crop;
    std::optional<Normalization> normalization;

    /// A value that makes no sense is an Error that names the file and the key.
    static ImageConfig read(const ModelFiles& files);

    /// An Error where it has numbers for other channels.
    std::optional<Normalization> normalization_for(int64_t channels) const;
};

}  // namespace ortrain
