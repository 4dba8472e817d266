#pragma once

#include "tasks/task.h"

/// What the tasks that predict tokens share.
namespace ortrain {

/// Whether config.json names an architecture that ends so.
bool is_architecture(const ModelSetup& setup, std::string_view ending);

/// Whether the model gives a score for each token of config.json's vocabulary.
bool scores_vocabulary(const ModelSetup& setup);

/// For a task whose loss is the cross-entropy of one output.
void refuse_another_loss(const Settings& settings, std::string_view task);

/// Calls the model, and holds its logits to the token that "labels" has at each position.
Head token_head(Batch& batch, const Task& task);

/// Whether it is a folder whose config.json names a language model, and no flag says otherwise. One that
/// names no model needs a chat template, and a score for each token of its vocabulary.
bool is_language_model(const ModelSetup& setup);

/// input_ids, or else the first field that could be the tokens that the head scores.
Value token_ids(const Batch& batch, const Head& head);

/// No value where neither the model nor the data has one.
Value token_mask(Batch& batch, const Model& model, const Shape& shape);

/// At each position the next token, or ignored_label at the end and where the mask, which may be no value,
/// hides that token or the position itself. Shifting these leaves the far larger logits whole.
Value next_tokens(Value tokens, Value mask);

/// Refuses causal-lm for a model whose scores at some position depend on a later token. It would learn to
/// copy that token, with a loss near zero, and be of no use.
void check_causality(const Task& task);

}  // namespace ortrain
