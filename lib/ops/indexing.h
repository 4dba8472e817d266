#pragma once

#include "graph/graph.h"
#include "ops/scalar.h"

/// The operators that address elements by int64 indices. A negative index counts from the end.
namespace ortrain::op {

/// table, indices -> the table with the axis replaced by the indices' axes, as ONNX's Gather.
struct Gather {
    static constexpr std::string_view name = "Gather";
    int axis = 0;

    Type infer(Inputs inputs) const;
    Value simplify(const Node& node) const;
    Gradients gradient(const Node& node, Value dy) const;
    bool operator==(const Gather&) const = default;
};

/// base, indices, updates -> the base, with each update combined into where Gather would have read it.
struct Scatter {
    static constexpr std::string_view name = "Scatter";
    Combine combine = Combine::Sum;
    int axis = 0;

    Type infer(Inputs inputs) const;
    Gradients gradient(const Node& node, Value dy) const;
    bool operator==(const Scatter&) const = default;
};

/// Where the k largest or smallest elements lie along an axis, the most extreme first. Ties keep their order.
struct TopK {
    static constexpr std::string_view name = "TopK";
    static constexpr GradientRule gradient = GradientRule::Zero;
    int axis = 0;
    Dim k;
    bool largest = true;

    Type infer(Inputs inputs) const;
    bool operator==(const TopK&) const = default;
};

}  // namespace ortrain::op

namespace ortrain {

/// The builders take indices of any integer type.
Value gather(Value table, Value indices, int axis);
Value scatter(Combine combine, Value base, Value indices, Value updates, int axis);
Value top_k_indices(Value x, int axis, Dim k, bool largest);

/// With an index for each element, as ONNX's GatherElements and ScatterElements.
Value gather_elements(Value table, Value indices, int axis);
Value scatter_elements(Combine combine, Value base, Value indices, Value updates, int axis);

/// Indices into an axis of that extent, as int64 with the negative ones counted from its end.
Value wrap_indices(Value indices, const Dim& extent);

}  // namespace ortrain
