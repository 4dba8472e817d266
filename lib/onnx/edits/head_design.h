#pragma once

#include "onnx/edits/head.h"

/// The ways to design a head, and what they share.
namespace ortrain {

/// Puts a head on the features that the target holds.
HeadEdit add_head(const Decoded& model, const HeadOptions& options);

/// Gives the last linear layer fresh weights for another number of outputs, and adapts what follows it.
HeadEdit replace_head(const Decoded& model, const HeadOptions& options);

/// Gives a YOLO's layers of classes fresh weights for another number of them, and keeps its layers of boxes.
HeadEdit replace_yolo_classes(const Decoded& model, const HeadOptions& options);

/// Fills in the values that the patch leaves without a use.
void find_unused(const OnnxGraph& graph, Patch& patch);

constexpr std::string_view head_scope = "/new_head";
constexpr std::string_view usual_head_module = "classifier";

/// Null where none has the name.
const OnnxValue* find_value(const std::vector<OnnxValue>& values, std::string_view name);

std::optional<Type> declared_type(const OnnxGraph& graph, const std::string& output);

/// The target's, from an import of the nodes that it depends on.
Type inferred_type(const OnnxGraph& source, const HeadOptions& options);

}  // namespace ortrain
