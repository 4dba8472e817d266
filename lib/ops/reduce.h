#pragma once

#include "graph/graph.h"
#include "ops/scalar.h"

namespace ortrain::op {

/// Combines along the axes, which stay with extent 1. Elements that tie for a maximum or a minimum share
/// its gradient equally, as in PyTorch's amax.
struct Reduce {
    static constexpr std::string_view name = "Reduce";
    static constexpr bool broadcasts = true;
    Combine combine = Combine::Sum;
    Axes axes;

    Type infer(Inputs inputs) const;
    Value simplify(const Node& node) const;
    Gradients gradient(const Node& node, Value dy) const;
    bool operator==(const Reduce&) const = default;
};

/// Running sums or products along an axis, each including its own element.
struct Cumulate {
    static constexpr std::string_view name = "Cumulate";
    Combine combine = Combine::Sum;
    int axis = 0;

    static Type infer(Inputs inputs) { return inputs[0].type(); }
    Gradients gradient(const Node& node, Value dy) const;
    bool operator==(const Cumulate&) const = default;
};

}  // namespace ortrain::op

namespace ortrain {

/// The reductions keep the reduced axes, with extent 1; squeeze() drops them. With no axes, nothing is
/// reduced.
Value reduce(Combine combine, Value x, Axes axes);
Value reduce_sum(Value x, Axes axes);
Value reduce_max(Value x, Axes axes);
Value reduce_min(Value x, Axes axes);
Value reduce_mean(Value x, Axes axes);

/// Of every element, as a scalar.
Value sum_all(Value x);
Value mean_all(Value x);

/// Undoes broadcasting: sums `x` down to a shape that broadcasts to it, whatever its symbols turn out to be.
Value sum_to_shape(Value x, const Shape& shape);

Value cumulate(Combine combine, Value x, int axis);

/// The result of combining no elements.
Value identity_of(Graph& graph, Combine combine, DType dtype);

}  // namespace ortrain
