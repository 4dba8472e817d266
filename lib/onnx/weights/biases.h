#pragma once

#include "onnx/weights/dataflow.h"

namespace ortrain {

/// The linear layers of a graph, as a bias that is added further on sees them.
class LinearLayers {
public:
    explicit LinearLayers(const Dataflow& flow);

    /// The layer that makes the value, however its result was rearranged or pooled since. Null
    /// where there is none, or it has a bias already.
    const OnnxNode* without_bias_behind(std::string_view value) const;

    bool has_one_output(const OnnxNode& layer) const;

private:
    bool is_weight(const OnnxNode& node, size_t slot) const;
    bool is_layer(const OnnxNode& node) const;

    const Dataflow& flow_;
    std::unordered_map<std::string_view, const Tensor*> stored_;
};

}  // namespace ortrain
