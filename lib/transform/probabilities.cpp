#include "transform/probabilities.h"

#include <algorithm>
#include <cmath>

#include "ops/ops.h"
#include "transform/pattern.h"

namespace ortrain {
namespace {

/// No exporter puts more than this between a softmax and its output.
constexpr int deepest = 12;

/// What models add to a divisor, or clip a probability to, is smaller than this.
constexpr double negligible = 1e-3;

/// The axis of a node's input that becomes `axis` of its result, where the node keeps that axis whole.
std::optional<int> axis_before(const Node& node, int axis) {
    if (const auto* moved = node.as<op::Transpose>()) return moved->axes[axis];
    if (const auto* part = node.as<op::Slice>(); part && part->axis == axis) return std::nullopt;
    if (!node.as<op::Reshape>()) return axis;
    const Shape& before = node.input().shape();
    const Shape& after = node.output().shape();
    const Dim inner = product(std::span(after).subspan(axis + 1));
    for (int candidate = 0; candidate < std::ssize(before); ++candidate) {
        if (before[candidate] == after[axis] && product(std::span(before).subspan(candidate + 1)) == inner) {
            return candidate;
        }
    }
    return std::nullopt;
}

bool only_rearranges(Value x) {
    return made_by<op::Reshape>(x) || made_by<op::Transpose>(x) || made_by<op::Slice>(x) ||
           (is_pointwise(x, ScalarOp::Cast) && is_float(x.node().input().dtype()));
}

/// The node again, on another input. No value gives no value.
Value reapplied(const Node& node, Value input) { return input ? node.graph->add(node.op, {input}) : input; }

/// x, from the levels of x / scale. They are `held + where(..., steps - stop_gradient(steps), 0)`.
Value before_levels(Value levels) {
    const Node& node = levels.node();
    if (only_rearranges(levels)) return reapplied(node, before_levels(node.input()));
    if (!is_pointwise(levels, ScalarOp::Add) || !is_pointwise(node.input(1), ScalarOp::Where)) return {};
    const Value slope = node.input(1).node().input(1);
    if (!is_pointwise(slope, ScalarOp::Sub) || !made_by<op::StopGradient>(slope.node().input(1))) return {};
    const Value steps = slope.node().input();
    return is_pointwise(steps, ScalarOp::Div) ? steps.node().input() : Value();
}

/// `x` before it was quantized and dequantized, or else `x` itself.
Value unrounded(Value x) {
    if (!is_pointwise(x, ScalarOp::Mul) || x.node().input(1).rank() > 0) return x;
    const Value centred = x.node().input();
    const Value before =
        before_levels(is_pointwise(centred, ScalarOp::Sub) ? centred.node().input() : centred);
    return before && before.type() == x.type() ? unrounded(before) : x;
}

/// `x` as it would be without a final Softmax or LogSoftmax along the axis; no value where it has none.
Value without_softmax(Value x, int axis) {
    x = unrounded(x);
    const Node& node = x.node();
    if (node.op == op::Softmax{axis} || node.op == op::LogSoftmax{axis}) return node.input();
    if (!only_rearranges(x)) return {};
    const std::optional<int> inner = axis_before(node, axis);
    return inner ? reapplied(node, without_softmax(node.input(), *inner)) : Value();
}

Value without_sigmoid(Value x) {
    x = unrounded(x);
    if (is_pointwise(x, ScalarOp::Sigmoid)) return x.node().input();
    return only_rearranges(x) ? reapplied(x.node(), without_sigmoid(x.node().input())) : Value();
}

/// p, from 1 - p.
Value complemented(Value x) {
    pattern::Any p;
    return match(x, 1 - p) && p->shape() == x.shape() ? *p : Value();
}

/// 1 where a sum is zero, or a multiple of that: scikit-learn's way to keep from dividing by it.
bool flags_zeros(Value x) {
    if (is_pointwise(x, ScalarOp::Mul) && uniform_number(x.node().input(1))) x = x.node().input();
    if (!is_pointwise(x, ScalarOp::Cast) || !is_pointwise(x.node().input(), ScalarOp::Not)) return false;
    const Value is_nonzero = x.node().input().node().input();
    return is_pointwise(is_nonzero, ScalarOp::Cast) && made_by<op::Reduce>(is_nonzero.node().input());
}

/// x, from the guards that keep it off 0 and 1: x + epsilon, max(x, epsilon), a clip, where(x == 0, 1, x).
Value without_guards(Value x) {
    x = unrounded(x);
    const Node& node = x.node();
    const auto is_near = [&](int input, double number) {
        return std::abs(uniform_number(node.input(input)).value_or(NAN) - number) <= negligible;
    };
    const bool is_raised = (is_pointwise(x, ScalarOp::Add) || is_pointwise(x, ScalarOp::Max)) &&
                           (is_near(1, 0) || flags_zeros(node.input(1)));
    if (is_raised && node.input().shape() == x.shape()) return without_guards(node.input());
    if (!is_pointwise(x, ScalarOp::Where) || node.input(2).shape() != x.shape()) return x;
    const bool is_own_test = std::ranges::count(node.input().node().inputs, node.input(2)) > 0;
    const bool is_bound = is_near(1, 0) || is_near(1, 1) || uniform_number(node.input(1)) > 1e30;
    return is_own_test && is_bound ? without_guards(node.input(2)) : x;
}

/// The most that an element can be, where the value is made of probabilities and none is negative.
std::optional<double> ceiling_of(Value x, int depth = deepest) {
    x = without_guards(x);
    const Node& node = x.node();
    if (depth == 0) return std::nullopt;
    if (is_pointwise(x, ScalarOp::Sigmoid) || node.as<op::Softmax>()) return 1;
    if (is_pointwise(x, ScalarOp::Exp) && made_by<op::LogSoftmax>(node.input())) return 1;
    const auto operand = [&](int input) { return ceiling_of(node.input(input), depth - 1); };
    if (complemented(x)) return operand(1) == 1 ? std::optional(1.0) : std::nullopt;
    if (only_rearranges(x)) return operand(0);
    if (node.as<op::Concat>()) {
        for (int input = 0; input < std::ssize(node.inputs); ++input) {
            if (operand(input) != 1) return std::nullopt;
        }
        return 1;
    }
    if (const auto* op = node.as<op::Reduce>()) {
        const std::optional<double> each = operand(0);
        if (!each || op->combine == Combine::Max || op->combine == Combine::Min) return each;
        Dim count = 1;
        for (const int axis : op->axes) count = count * node.input().dim(axis);
        if (op->combine != Combine::Sum || !count.is_constant()) return std::nullopt;
        return *each * static_cast<double>(count.constant());
    }
    if (is_pointwise(x, ScalarOp::Add)) {
        const std::optional<double> a = operand(0);
        const std::optional<double> b = a ? operand(1) : std::nullopt;
        return b ? std::optional(*a + *b) : std::nullopt;
    }
    const bool divides = is_pointwise(x, ScalarOp::Div);
    if (!divides && !is_pointwise(x, ScalarOp::Mul)) return std::nullopt;
    const int scaled = !divides && uniform_number(node.input(0)) ? 1 : 0;
    const double factor = uniform_number(node.input(1 - scaled)).value_or(0);
    const std::optional<double> each = factor > 0 ? operand(scaled) : std::nullopt;
    return each ? std::optional(divides ? *each / factor : *each * factor) : std::nullopt;
}

bool is_never_negative(Value x) {
    using enum ScalarOp;
    const auto is = [&](ScalarOp function) { return is_pointwise(x, function); };
    return std::ranges::any_of(std::array{Exp, Relu, Abs}, is) || ceiling_of(x);
}

/// a / sum(a), or the same with |a| where that is no other.
bool is_share_of_sum(Value x, int axis) {
    if (!is_pointwise(x, ScalarOp::Div)) return false;
    const Value part = x.node().input(0);
    Value sum = x.node().input(1);
    if (made_by<op::Expand>(sum)) sum = sum.node().input();
    sum = without_guards(sum);
    if (part.shape() != x.shape()) return false;
    return sum == reduce_sum(part, {axis}) || sum == reduce_sum(without_guards(part), {axis}) ||
           (sum == reduce_sum(abs(part), {axis}) && is_never_negative(part));
}

/// Up to a factor that is the same for all classes, which a softmax takes out again.
bool sums_to_one(Value x, int axis, int depth = deepest) {
    x = without_guards(x);
    const Node& node = x.node();
    if (depth == 0 || node.inputs.empty()) return false;
    if (node.op == op::Softmax{axis} || is_share_of_sum(x, axis)) return true;
    if (is_pointwise(x, ScalarOp::Exp)) {
        const Value exponent = node.input();
        if (is_pointwise(exponent, ScalarOp::Sub))
            return exponent.node().input(1) == log_sum_exp(exponent.node().input(0), {axis});
        return exponent.node().op == op::LogSoftmax{axis};
    }
    const auto is_one = [&](Value y) { return y.rank() == x.rank() && sums_to_one(y, axis, depth - 1); };
    if (only_rearranges(x)) {
        const std::optional<int> inner = axis_before(node, axis);
        return inner && sums_to_one(node.input(), *inner, depth - 1);
    }
    if (node.op == op::Concat{axis}) {
        return node.inputs.size() == 2 && x.dim(axis) == 2 &&
               (complemented(node.input(0)) == node.input(1) || complemented(node.input(1)) == node.input(0));
    }
    if (node.as<op::Concat>() || is_pointwise(x, ScalarOp::Add))
        return std::ranges::all_of(node.inputs, is_one);
    if (const auto* op = node.as<op::Reduce>())
        return op->combine == Combine::Sum && std::ranges::count(op->axes, axis) == 0 && is_one(node.input());

    const auto is_weight = [&](Value y) {
        const int own_axis = axis - (x.rank() - y.rank());
        return uniform_number(y) ? *uniform_number(y) > 0 : own_axis < 0 || y.dim(own_axis) == 1;
    };
    if (is_pointwise(x, ScalarOp::Mul) && is_weight(node.input(0)) && is_one(node.input(1))) return true;
    return (is_pointwise(x, ScalarOp::Mul) || is_pointwise(x, ScalarOp::Div)) && is_weight(node.input(1)) &&
           is_one(node.input(0));
}

Value widened(Value x) { return size_of(x.dtype()) < 4 ? cast(x, DType::F32) : x; }

/// log(x), taken apart as far as the logits, so that a probability that underflows keeps its gradient.
Value stable_log(Value x, int depth = deepest) {
    constexpr double smallest = 1e-30;
    x = unrounded(x);
    const Node& node = x.node();
    const auto inner = [&](int input) { return stable_log(node.input(input), depth - 1); };
    const auto plain = [&] { return log(max(widened(x), smallest)); };
    if (depth == 0) return plain();
    if (const auto* op = node.as<op::Softmax>()) return log_softmax(widened(node.input()), op->axis);
    if (const Value logits = without_sigmoid(x)) return -softplus(-widened(logits));
    if (const Value p = complemented(x); p && without_sigmoid(p))
        return -softplus(widened(without_sigmoid(p)));
    if (is_pointwise(x, ScalarOp::Exp)) return widened(node.input());
    if (only_rearranges(x))
        return is_pointwise(x, ScalarOp::Cast) ? cast(inner(0), widened(x).dtype())
                                               : reapplied(node, inner(0));
    if (const auto* op = node.as<op::Concat>()) {
        Values parts;
        for (int input = 0; input < std::ssize(node.inputs); ++input) parts.push_back(inner(input));
        return concat(parts, op->axis);
    }
    const auto is_positive = [](Value y) { return uniform_number(y) > 0 || is_never_negative(y); };
    if (node.inputs.empty() || !is_positive(node.input())) return plain();
    if (const auto* op = node.as<op::Reduce>(); op && op->combine == Combine::Sum)
        return log_sum_exp(inner(0), op->axes);
    if (is_pointwise(x, ScalarOp::Div)) return inner(0) - inner(1);
    if (node.inputs.size() != 2 || !is_positive(node.input(1))) return plain();
    if (is_pointwise(x, ScalarOp::Mul)) return inner(0) + inner(1);
    if (is_pointwise(x, ScalarOp::Add)) return inner(0) + softplus(inner(1) - inner(0));
    return plain();
}

}  // namespace

bool is_distribution(Value x, int axis) { return without_softmax(x, axis) || sums_to_one(x, axis); }

bool is_probability(Value x) { return std::abs(ceiling_of(x).value_or(0) - 1) <= negligible; }

Value softmax_logits(Value x, int axis) {
    if (const Value logits = without_softmax(x, axis)) return logits;
    return sums_to_one(x, axis) || is_probability(x) ? stable_log(x) : x;
}

Value sigmoid_logits(Value x) {
    if (const Value logits = without_sigmoid(x)) return logits;
    if (const Value p = complemented(x); p && without_sigmoid(p)) return -without_sigmoid(p);
    if (!is_probability(x)) return x;
    constexpr double below_one = 1 - 0x1p-24;
    return stable_log(x) - log1p(-min(widened(x), below_one));
}

}  // namespace ortrain
