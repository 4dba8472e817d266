#pragma once

#include <string>
#include <string_view>

#include "onnx/weights/dataflow.h"

namespace ortrain {

/// Whether it reads like "encoder.logit_scale", and not like the name of a value in a graph.
bool is_attribute_path(std::string_view name);

/// What the framework called a weight whose stored name is made up, going by the layer that reads it.
///
/// Empty where the stored name is a real one, or nothing tells.
std::string recover_name(std::string_view stored_name, const Dataflow& flow);

/// The module that the dynamo exporter says a node belongs to, or nothing.
std::string module_from_scopes(const OnnxNode& node);

/// As recover_name(), for whatever a layer takes at this input, under any stored name.
std::string name_by_reader(const Dataflow::Reader& layer, const Dataflow& flow);

}  // namespace ortrain
