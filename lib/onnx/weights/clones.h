#pragma once

#include <set>
#include <string>

#include "onnx/weights/dataflow.h"

/// Exporters store equal parameters once, as those of cloned layers are before training. A module that runs
/// several times leaves the same shape of graph, so only PyTorch's names tell the two apart.
namespace ortrain {

/// The stored tensors that stand for several parameters. Uniform ones, which need no names to tell, are left
/// out.
std::set<std::string_view> find_clones(const Dataflow& flow, bool is_from_pytorch);

/// For each of the tensors that one was untied into, a key that it shares with those that are the same
/// parameter in another call of its module; or an empty one.
std::vector<std::string> parameter_keys(const std::vector<std::string>& copies, const Dataflow& flow);

}  // namespace ortrain
