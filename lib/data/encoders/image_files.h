#pragma once

#include "data/encoders/image_encoder.h"
#include "data/reading.h"
#include "formats/image.h"

namespace ortrain {

/// How a task takes images, where nothing else says.
struct ImageHabits {
    ImageSize usual_size{224, 224};
    std::optional<Framing> framing;  ///< for a task that needs all of an image, and so takes no centre crop
};

/// How the model takes them.
struct ImageInput {
    FieldSpec field;
    ImageLayout layout;
    ImageTransform transform;
};

ImageInput settle_image_input(std::span<const ImageFacts> facts, const ImageHabits& habits, Reading& reading);

/// The most that one of the images takes on its way into the layout. Large blocks are from now on returned to
/// the system when they are freed.
int64_t decoding_bytes(std::span<const ImageFacts> facts, const ImageLayout& layout);

/// An Error names the file.
Image decode_image_file(const std::filesystem::path& path, ImageSize at_least,
                        const ImageTransform& transform);
Error undecodable(const std::filesystem::path& path, const Error& cause);

/// Settles how the model takes images, and adds the lazy array that decodes `reading.contents.files`, which
/// are in `folder` and have these facts.
void encode_image_files(const std::filesystem::path& folder, std::span<const ImageFacts> facts,
                        Reading& reading);

}  // namespace ortrain
