#pragma once

#include "graph/graph.h"
#include "ops/window.h"

/// Pooling of [batch, channels, spatial...] over 1 to 3 spatial axes.
namespace ortrain::op {

/// Padding takes no part. Of equal maxima the first gets the whole gradient, as in PyTorch.
struct MaxPool {
    static constexpr std::string_view name = "MaxPool";
    Window window;

    Type infer(Inputs inputs) const;
    Gradients gradient(const Node& node, Value dy) const;
    bool operator==(const MaxPool&) const = default;
};

/// Where MaxPool's results lie in the flattened input, as ONNX's Indices output.
struct MaxPoolIndices {
    static constexpr std::string_view name = "MaxPoolIndices";
    static constexpr GradientRule gradient = GradientRule::Zero;
    Window window;

    Type infer(Inputs inputs) const;
    bool operator==(const MaxPoolIndices&) const = default;
};

/// x, dy -> dx
struct MaxPoolGrad {
    static constexpr std::string_view name = "MaxPoolGrad";
    Window window;

    static Type infer(Inputs inputs) { return inputs[0].type(); }
    Gradients gradient(const Node& node, Value dy) const;
    Value expand(const Node& node) const;
    bool operator==(const MaxPoolGrad&) const = default;
};

/// Padding counts as zeros, so the divisor is always the window's size.
struct AveragePool {
    static constexpr std::string_view name = "AveragePool";
    Window window;

    Type infer(Inputs inputs) const;
    Gradients gradient(const Node& node, Value dy) const;
    Value expand(const Node& node) const;
    bool operator==(const AveragePool&) const = default;
};

/// dy -> dx
struct AveragePoolGrad {
    static constexpr std::string_view name = "AveragePoolGrad";
    Window window;
    Shape spatial;  ///< of dx

    Type infer(Inputs inputs) const;
    Gradients gradient(const Node& node, Value dy) const;
    Value expand(const Node& node) const;
    bool operator==(const AveragePoolGrad&) const = default;
};

}  // namespace ortrain::op

namespace ortrain {

Value max_pool(Value x, Window window);
Value max_pool_indices(Value x, Window window);
Value average_pool(Value x, Window window);

}  // namespace ortrain
