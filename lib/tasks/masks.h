#pragma once

#include "tasks/illustration.h"
#include "tasks/task.h"

/// The answers of segmentation, which are probabilities of [classes, height, width], as people want them.
namespace ortrain {

/// Writes a PNG for each image, of its own size, with the values that the training masks had.
AnswerSink mask_writer(const Dataset& data, const std::filesystem::path& folder);

extern const Illustrator mask_illustrator;

}  // namespace ortrain
