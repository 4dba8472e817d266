#pragma once

#include <map>
#include <string>
#include <vector>

#include "onnx/model.h"
#include "onnx/weights/roles.h"

namespace ortrain {

/// The tensors whose readers each get a copy: the merged ones, and those that the user names.
///
/// A pattern that matches nothing is an Error.
std::map<std::string, Tensor> choose_untied(const std::vector<Judged>& tensors, const TieOptions& options);

/// Ties each embedding table to its copy in a matmul, unless the user unties either. Returns a note
/// for each tie.
std::vector<std::string> tie_embeddings(std::vector<Judged>& tensors, const TieOptions& options);

/// Ties the equal parameters that subgraphs store under one name, as the branches of an If do. Returns the
/// copies.
std::vector<std::string> tie_branches(std::vector<Judged>& tensors, const std::map<std::string, Home>& homes,
                                      const TieOptions& options);

/// Ties the equal parameters of one recovered name: a module that runs twice may get a transposed copy of its
/// weight each time. Returns the copies.
std::vector<std::string> tie_repeated_modules(std::vector<Judged>& tensors, const TieOptions& options);

/// Of the tensors that one was untied into, ties again those that are one parameter in several calls of its
/// module.
void tie_repeated_calls(std::vector<Judged>& tensors, const OnnxGraph& graph,
                        const std::map<std::string, std::vector<std::string>>& copies,
                        const TieOptions& options);

/// Makes the user's ties. An unknown name, or two tensors that differ, is an Error.
void tie_as_asked(std::vector<Weight>& weights, const TieOptions& options);

}  // namespace ortrain
