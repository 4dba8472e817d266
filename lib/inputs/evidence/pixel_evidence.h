#pragma once

#include "data/encoders/image_array.h"
#include "inputs/examples.h"

/// What a model's graph and weights show of the pixels that it wants. Each function gives nothing where its
/// evidence is absent or weak.
namespace ortrain {

/// A model, and the images that its one input is to take.
struct ImageTask {
    const Task& task;
    const Examples& examples;
    std::shared_ptr<const ImageArray> images;
    int threads = 0;

    int64_t channels() const { return images->layout().channels; }
    Field field_with(const Normalization& normalization) const;
};

/// The normalizations that models are usually trained with, the likeliest first.
std::vector<Normalization> usual_normalizations(int64_t channels);

/// Where the graph itself rescales or centres its pixels.
std::optional<Normalization> shown_by_stem(const ImageTask& model);

/// The one under which a photograph, or else the data, has the running statistics of the first batch norm.
std::optional<Normalization> shown_by_batch_norm(const ImageTask& model);

/// The one under which a small model already predicts the labels. With fresh weights that could be luck, so
/// the loss must then be beyond it.
std::optional<Normalization> shown_by_loss(const ImageTask& model, bool is_pretrained);

/// Where the first convolution has weights so small that it had pixels up to 255, or a bias that shows where
/// their mean lay.
std::optional<Normalization> shown_by_first_convolution(const ImageTask& model);

/// Where a classifier hardly responds to a photograph until its pixels run up to 255.
std::optional<Normalization> shown_by_logits(const ImageTask& model);

}  // namespace ortrain
