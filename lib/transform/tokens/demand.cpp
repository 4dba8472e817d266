#include "transform/tokens/demand.h"

#include <ranges>

#include "ops/attention.h"
#include "ops/ops.h"
#include "program/view.h"

namespace ortrain {
namespace {

Value everywhere(Value x) { return full(x.graph(), {DType::Bool, Shape(x.rank(), 1)}, 1); }

Value any_along(Value demand, const Axes& axes) { return reduce_max(demand, axes); }

/// Undoes broadcasting.
Value fitted_to(Value demand, Value x) {
    demand = unsqueeze(demand, axis_range(0, x.rank() - demand.rank()));
    const int added = demand.rank() - x.rank();
    Axes axes = axis_range(0, added);
    for (int axis = 0; axis < x.rank(); ++axis) {
        if (x.dim(axis) == 1) axes.push_back(added + axis);
    }
    return squeeze(any_along(demand, axes), axis_range(0, added));
}

Value spelled_out(Value demand, int axis, const Dim& extent) {
    Shape shape = demand.shape();
    shape[axis] = extent;
    return expand(demand, shape);
}

/// A mask as bools, without the broadcast that a model spells out.
Value is_set(Value mask) {
    if (made_by<op::Expand>(mask)) return is_set(mask.node().input());
    if (is_pointwise(mask, ScalarOp::Cast) && !is_float(mask.node().input().dtype()) &&
        is_float(mask.dtype()))
        return is_set(mask.node().input());
    return cast(mask, DType::Bool);
}

/// It stays small along the axes where it does not change, if strides can follow those through the reshape.
Value before_reshape(Value demand, const Node& node) {
    const View small = dense_view(0, DType::Bool, to_extents(demand.shape()), row_major_order(demand.rank()));
    Shape shape = node.input().shape();
    const auto view = reshaped(broadcast(small, to_extents(node.output().shape())), to_extents(shape));
    if (!view) return reshape(expand(demand, node.output().shape()), shape);
    for (int axis = 0; axis < view->rank(); ++axis) {
        if (view->strides[axis] == 0) shape[axis] = 1;
    }
    return reshape(demand, shape);
}

Value before_gather(Value demand, const Node& node, int axis) {
    const Value table = node.input(0);
    const Value indices = node.input(1);
    Axes others = axis_range(0, axis);
    std::ranges::copy(axis_range(axis + indices.rank(), demand.rank()), back_inserter(others));
    const Value asked = expand(squeeze(any_along(demand, others), others), indices.shape());
    const Value none = full(table.graph(), {DType::F32, {table.dim(axis)}}, 0);
    const Value is_read = scatter(Combine::Sum, none, indices, cast(asked, DType::F32), 0) > 0;
    return unsqueeze(is_read, axis_range(1, table.rank() - axis));
}

Axes combined_axes(const Node& node) {
    Axes axes;
    for (int axis = 0; axis < node.input().rank(); ++axis) {
        if (works_along(node, axis)) axes.push_back(axis);
    }
    return axes;
}

class Demands {
public:
    explicit Demands(const TokenAxes& axes) : axes_(axes) {}

    std::vector<std::pair<Value, Value>> run(Inputs results) && {
        for (const Value result : results) add(result, everywhere(result));
        std::vector<std::pair<Value, Value>> on_tokens;
        for (const Node* node : std::views::reverse(axes_.nodes())) {
            const Value y = node->output();
            const OriginScope origin(*node);
            if (axes_.layout_of(y)) {
                if (!demands_.contains(y)) continue;
                const bool has_labels = node->as<op::CrossEntropy>() && axes_.is_known(node->input(1));
                on_tokens.emplace_back(y,
                                       has_labels ? demands_.at(y) & (node->input(1) >= 0) : demands_.at(y));
                continue;
            }
            for (int i = 0; i < std::ssize(node->inputs); ++i) {
                if (!axes_.follows_tokens(node->input(i))) continue;
                const bool has_rule =
                    node->types.size() == 1 && product(y.shape()) != 0 && demands_.contains(y);
                const Value demand = has_rule ? on_input(*node, i, demands_.at(y)) : Value();
                add(node->input(i), demand ? demand : everywhere(node->input(i)));
            }
        }
        return on_tokens;
    }

private:
    void add(Value x, Value demand) {
        if (!axes_.follows_tokens(x)) return;
        demand = fitted_to(demand, x);
        const auto [known, is_first] = demands_.emplace(x, demand);
        if (!is_first) known->second = known->second | demand;
    }

    Value on_operand(const Node& node, int operand, Value demand) const {
        const ScalarOp function = node.as<op::Pointwise>()->function;
        const bool is_product = function == ScalarOp::Mul || function == ScalarOp::And;
        if (is_product && axes_.is_known(node.input(1 - operand)))
            return demand & is_set(node.input(1 - operand));
        if (function != ScalarOp::Where || !axes_.is_known(node.input(0))) return demand;
        return demand & (operand == 1 ? is_set(node.input(0)) : logical_not(is_set(node.input(0))));
    }

    Value on_attention(const Node& node, int input, Value demand) const {
        if (input == 0) return any_along(demand, {-1});
        if (input == 3 || !axes_.is_known(node.input(3))) return {};
        const Value visible = is_visible(node.input(3), node.input(1).dim(-2).constant());
        return matrix_transpose(any_along(visible & any_along(demand, {-1}), {-2}));
    }

    /// No value for all of the input.
    Value on_input(const Node& node, int input, Value demand) const {
        if (node.as<op::Pointwise>()) return on_operand(node, input, demand);
        if (node.as<op::Expand>() || node.as<op::StopGradient>()) return demand;
        if (node.as<op::Attention>()) return on_attention(node, input, demand);
        if (node.as<op::Reshape>()) return before_reshape(demand, node);
        if (node.as<op::Transpose>()) return node.op.gradient(node, demand)[0];
        if (const auto* op = node.as<op::Slice>())
            return node.op.gradient(node, spelled_out(demand, op->axis, op->count))[0];
        if (const auto* op = node.as<op::Concat>())
            return node.op.gradient(node, spelled_out(demand, op->axis, node.output().dim(op->axis)))[input];
        if (input > 0) return {};

        if (node.as<op::MatMul>() || node.as<op::MaskedMatMul>()) return any_along(demand, {-1});
        if (const auto* op = node.as<op::Gather>())
            return axes_.is_known(node.input(1)) ? before_gather(demand, node, op->axis) : Value();
        if (const auto* op = node.as<op::CrossEntropy>()) {
            const Value labels = node.input(1);
            return unsqueeze(axes_.is_known(labels) ? demand & (labels >= 0) : demand, {op->class_axis});
        }
        const bool combines = node.as<op::Reduce>() || node.as<op::Normalize>() || node.as<op::Softmax>() ||
                              node.as<op::LogSoftmax>() || node.as<op::LogSumExp>() || node.as<op::TopK>();
        return combines ? any_along(demand, combined_axes(node)) : Value();
    }

    const TokenAxes& axes_;
    std::unordered_map<Value, Value> demands_;
};

}  // namespace

Value is_visible(Value bias, int64_t keys) {
    constexpr double hiding_gap = 1000;  // older exports mask with -10,000
    bias = unsqueeze(cast(bias, DType::F32), axis_range(0, 2 - bias.rank()));
    return logical_not(spelled_out(bias, bias.rank() - 1, keys) < reduce_max(bias, {-1}) - hiding_gap);
}

std::vector<std::pair<Value, Value>> demand_on_tokens(const TokenAxes& axes, Inputs results) {
    return Demands(axes).run(results);
}

}  // namespace ortrain
