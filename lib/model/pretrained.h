#pragma once

#include <set>

#include "base/wording.h"
#include "onnx/edits.h"
#include "onnx/model.h"

/// What a model's weights say about their past. It reads a small sample of them.
namespace ortrain {

/// Whether the model has been trained before, a new head and adapters aside. An initialiser draws every
/// element on its own, so the rows of a fresh matrix are as good as orthogonal. Training makes them lean
/// together.
bool is_pretrained(const Model& model);

/// That of --new-head, or a last layer that a trained body was exported with just as the initialiser left it.
std::optional<NewHead> head_to_learn(const Model& model, const Names& targets);

/// Its weights.
Names fresh_head(const Model& model, const Names& targets);

/// The typical size of these weights' elements: the geometric mean of the matrices' root mean squares, or of
/// the vectors' where there is no matrix. Nothing where all are zero.
std::optional<double> typical_magnitude(const Model& model, const std::set<std::string>& names);

}  // namespace ortrain
