#include "program/layout.h"

#include "ops/collective.h"
#include "ops/ops.h"
#include "ops/scan.h"

namespace ortrain {
namespace {

template <class... Ops>
bool is_any(const Node& node) {
    return (node.as<Ops>() || ...);
}

/// How many of a node's inputs, from the first, are images.
size_t image_inputs(const Node& node) {
    if (is_any<op::ConvGradWeight, op::MaxPoolGrad>(node)) return 2;
    return is_any<op::Conv, op::ConvGradInput, op::MaxPool, op::MaxPoolIndices, op::AveragePool,
                  op::AveragePoolGrad>(node)
               ? 1
               : 0;
}

/// The order of a reshape's input that makes its result a view, in `order` if there is one.
std::optional<AxisOrder> before_reshape(Value input, Value result, const AxisOrder* order) {
    if (!order) return row_major_order(input.rank());
    const View wished = dense_view(0, result.dtype(), to_extents(result.shape()), *order);
    const auto view = reshaped(wished, to_extents(input.shape()));
    return view ? std::optional(axis_order(*view)) : std::nullopt;
}

AxisOrder before_transpose(AxisOrder order, const Axes& axes) {
    for (int& axis : order) axis = axes[axis];
    return order;
}

std::optional<AxisOrder> wanted_of_input(const Node& node, size_t index, const AxisOrder* of_result) {
    const Value input = node.inputs[index];
    if (index < image_inputs(node)) return channels_last_order(input.rank());
    if (is_any<op::Conv, op::ConvGradInput, op::Gather, op::Scatter, op::Scan, op::Collective>(node))
        return row_major_order(input.rank());
    if (node.as<op::Reshape>()) return before_reshape(input, node.output(), of_result);

    if (!of_result || input.rank() != node.output().rank()) return std::nullopt;
    if (const auto* transpose = node.as<op::Transpose>())
        return before_transpose(*of_result, transpose->axes);
    if (is_any<op::Pointwise, op::StopGradient, op::Slice, op::Concat, op::Pad>(node)) return *of_result;
    return std::nullopt;
}

}  // namespace

WantedOrders find_wanted_orders(std::span<const Node* const> nodes, Inputs results) {
    WantedOrders wanted;
    for (const Value result : results) wanted.emplace(result, row_major_order(result.rank()));

    // Where readers disagree the earliest wins, which is usually the forward pass's.
    for (auto next = nodes.rbegin(); next != nodes.rend(); ++next) {
        const Node& node = **next;
        const auto found = wanted.find(node.output());
        const AxisOrder* of_result = found == wanted.end() ? nullptr : &found->second;
        for (size_t index = 0; index < node.inputs.size(); ++index) {
            if (auto order = wanted_of_input(node, index, of_result))
                wanted[node.inputs[index]] = std::move(*order);
        }
    }
    return wanted;
}

}  // namespace ortrain
