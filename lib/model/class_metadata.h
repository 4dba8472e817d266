#pragma once

#include "data/options.h"
#include "onnx/model.h"

/// The names that a model's makers gave its classes.
namespace ortrain {

/// The first list of that many names in config.json, in the model's metadata, or in its ZipMap. None where
/// they are placeholders such as LABEL_0.
ClassNames published_classes(const Model& model, const ModelFiles& files, std::optional<int64_t> count);

/// The entries that describe classes other than `names`, or another number of `outputs`, brought up to date.
/// Each keeps its form. With no names, an entry is empty, for removal.
Metadata updated_class_metadata(const Metadata& metadata, const std::vector<std::string>& names,
                                std::optional<int64_t> outputs);

}  // namespace ortrain
