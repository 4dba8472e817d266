#pragma once

#include <unordered_set>

#include "onnx/weights/dataflow.h"

namespace ortrain {

/// How a stored tensor gets to a node that reads it.
struct Trail {
    std::vector<std::string> values;  ///< from the stored one to the one that is read
    Tensor stored;
    DType dtype = DType::F32;  ///< as it is read
    bool transposed = false;
    bool quantized = false;
    bool shared = false;  ///< something else reads it, somewhere on the way

    const std::string& name() const { return values.front(); }
};

/// A node that multiplies activations by a stored weight.
struct Layer {
    const OnnxNode* node = nullptr;
    size_t slot = 1;  ///< of the weight; the activations have the other of 0 and 1
    Trail weight;
    bool by_rows = false;  ///< whether axis 0 of the stored weight counts the outputs
    int64_t inputs = 0;    ///< that each output sums
    int64_t outputs = 0;

    bool is_convolution() const { return is_one_of(*node, {"Conv", "FusedConv"}); }
};

/// Finds the linear layers of a graph and its subgraphs. It points into the graph.
class Layers {
public:
    explicit Layers(const OnnxGraph& graph);

    const Dataflow& flow() const { return flow_; }
    bool is_output(std::string_view value) const { return outputs_.contains(value); }

    /// The value of an initializer or a Constant node, or null.
    const Tensor* stored(std::string_view value) const;

    /// Follows a value back through transposes, casts and quantization.
    std::optional<Trail> trace(const std::string& value) const;

    /// MatMul and Gemm, also fused or quantized.
    std::optional<Layer> as_product(const OnnxNode& node) const;

    /// One without groups.
    std::optional<Layer> as_convolution(const OnnxNode& node) const;

    /// Either of those.
    std::optional<Layer> as_layer(const OnnxNode& node) const;

    /// The value, and those that it is made of by nodes with one varying input each, such as a bias, a new
    /// shape or a function of each number. Each has a producer, and the list ends at the first that is a
    /// layer.
    std::vector<std::string> tail_of(const std::string& value) const;

    /// What the framework calls the layer's weight, such as "encoder.query.weight", or empty.
    std::string weight_name(const Layer& layer) const;

    /// The weight's name without ".weight". Empty where it does not end so.
    std::string module_name(const Layer& layer) const;

private:
    void add(const OnnxGraph& graph);
    std::optional<Trail> trace(const std::string& value, int steps_left) const;
    bool pass(const OnnxNode& node, Trail& trail, int steps_left) const;
    std::optional<Layer> as_packed_product(const OnnxNode& node) const;

    Dataflow flow_;
    std::unordered_map<std::string_view, Tensor> stored_;
    std::unordered_set<std::string_view> outputs_;
};

/// The attribute, where the node has it with this type.
template <class T>
T attribute_or(const OnnxNode& node, std::string_view name, const T& fallback) {
    const auto found = node.attributes.find(name);
    const T* value = found == node.attributes.end() ? nullptr : std::get_if<T>(&found->second);
    return value ? *value : fallback;
}

inline bool has_packed_weight(const OnnxNode& node) { return is_one_of(node, {"MatMulNBits", "MatMulBnb4"}); }

inline bool has_flag(const OnnxNode& node, std::string_view name) {
    return attribute_or<int64_t>(node, name, 0) != 0;
}

inline bool has_input(const OnnxNode& node, size_t slot) {
    return slot < node.inputs.size() && !node.inputs[slot].empty();
}

}  // namespace ortrain
