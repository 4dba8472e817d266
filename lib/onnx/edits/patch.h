#pragma once

#include <set>

#include "onnx/file/unique_names.h"
#include "onnx/onnx_graph.h"

namespace ortrain {

/// A change to a graph, which can be made to an OnnxGraph and to the file that it came from alike.
struct Patch {
    /// What takes the place of a node, by that node's first output.
    std::map<std::string, std::vector<OnnxNode>, std::less<>> replacements;
    std::vector<OnnxNode> appended;

    /// New ones, and new values of any shape for those that exist.
    std::map<std::string, Tensor> initializers;

    std::vector<OnnxValue> outputs;  ///< in place of the graph's, unless there are none
    std::set<std::string> reshaped;  ///< the values whose declared types no longer hold
    std::set<std::string> unused;    ///< the values whose definitions go
};

/// Puts the replacements, the appended nodes and the initializers into a graph. Replacements reach subgraphs.
void add_to_graph(const Patch& patch, OnnxGraph& graph);

/// The values that the outputs depend on.
std::set<std::string> needed_values(const OnnxGraph& graph, const std::vector<OnnxValue>& outputs);

/// The given values, and those that depend on them.
std::set<std::string> dependent_values(const OnnxGraph& graph, std::set<std::string> values);

/// Writes the nodes of a patch, in the model's own opset and under names that it does not use.
class PatchWriter {
public:
    using Attributes = decltype(OnnxNode::attributes);

    PatchWriter(const OnnxGraph& graph, int opset);

    Patch& patch() { return patch_; }
    std::string fresh_name(const std::string& wanted) { return names_.take(wanted); }

    /// What the names of the next nodes start with.
    void set_scope(std::string scope) { scope_ = std::move(scope); }

    // Each of these returns the name of its result.

    std::string add(std::string op_type, std::vector<std::string> inputs, Attributes attributes = {});
    std::string add_copy(OnnxNode node);
    std::string constant(const Tensor& value);
    std::string cast(const std::string& x, DType from, DType to);

    /// For an operator whose axes were an attribute before the opset `input_since`.
    std::string along_axis(std::string op_type, const std::string& x, int64_t axis, int input_since,
                           Attributes attributes = {});

    /// Puts the nodes since the last such call where `old` is. The last of them takes over its result.
    void replace(const OnnxNode& old);

    /// Or puts them at the end of the graph, with this result.
    void append(const std::string& result);

private:
    void reserve_names(const OnnxGraph& graph);

    int opset_;
    UniqueNames names_;
    std::string scope_;
    std::vector<OnnxNode> pending_;
    Patch patch_;
};

/// PyTorch's initial values for a layer in which each output sums `inputs` terms. They depend on `seed`
/// alone.
Tensor initial_values(DType dtype, Extents shape, int64_t inputs, std::string_view seed);

}  // namespace ortrain
