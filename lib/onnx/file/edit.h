#pragma once

#include <map>
#include <string>
#include <vector>

#include "onnx/edits/patch.h"
#include "onnx/file/decode.h"

/// The only changes that a user's graph undergoes.
namespace ortrain {

void set_values(StoredModel& model, const std::map<Home, Tensor>& values);

/// For tensors that set_values() has set.
void amend_values(StoredModel& model, const std::map<Home, Amendment>& amendments);

/// The result of a node that the patch replaces, but that lies in a function or a subgraph.
std::optional<std::string> out_of_reach(const StoredModel& model, const Patch& patch);

/// The patch must reach all its nodes.
void apply_patch(StoredModel& model, const Patch& patch);

/// Makes these initializers inputs too, which a caller may override. Returns false, having changed nothing,
/// unless the main graph has them all.
bool make_overridable(StoredModel& model, const std::map<std::string, Tensor>& initializers);

void inline_functions(StoredModel& model);

/// Gives each reader of these tensors of the main graph, but the first, an initializer of its own.
///
/// Returns the names of the copies, by their originals. The nodes that cut one tensor into parts count as one
/// reader, and so do all subgraphs, since the branches of an If must agree on their weights.
std::map<std::string, std::vector<std::string>> untie(StoredModel& model,
                                                      const std::map<std::string, Tensor>& tensors);

/// Makes batch norms use their running statistics, and dropouts keep everything.
void set_inference_mode(StoredModel& model);

std::map<std::string, std::string> metadata_of(const StoredModel& model);

/// Replaces the entries of these keys, and leaves the others.
void set_metadata(StoredModel& model, const std::map<std::string, std::string>& metadata);

}  // namespace ortrain
