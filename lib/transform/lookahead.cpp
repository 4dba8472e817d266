#include "transform/lookahead.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "ops/attention.h"
#include "ops/ops.h"
#include "ops/scan.h"
#include "transform/masks.h"
#include "transform/reach.h"

namespace ortrain {
namespace {

using Positions = Reach::Positions;

int64_t extent_of(Value x, int axis) { return x.dim(axis).constant(); }

/// The axes that a node reduces, or normalises over.
Axes combined_axes(const Node& node) {
    if (const auto* op = node.as<op::Reduce>()) return op->axes;
    if (const auto* op = node.as<op::Normalize>()) return op->axes;
    if (const auto* op = node.as<op::LogSumExp>()) return op->axes;
    if (const auto* op = node.as<op::Softmax>()) return {op->axis};
    if (const auto* op = node.as<op::LogSoftmax>()) return {op->axis};
    if (const auto* op = node.as<op::TopK>()) return {op->axis};
    return {};
}

const Window* window_of(const Node& node) {
    if (const auto* op = node.as<op::Conv>()) return &op->window;
    if (const auto* op = node.as<op::ConvGradInput>()) return &op->window;
    if (const auto* op = node.as<op::MaxPool>()) return &op->window;
    if (const auto* op = node.as<op::AveragePool>()) return &op->window;
    return nullptr;
}

/// What combining all of an axis reaches, without the elements that are masked out, if any are.
Reach over_axis(const Positions& positions, int axis, const Tensor* masked) {
    if (!masked) return Reach(std::ranges::max(positions));
    Extents shape = masked->shape();
    const int64_t extent = std::exchange(shape[axis], 1);
    const int64_t inner = element_count(std::span(shape).subspan(axis));
    const std::span is_masked = masked->elements<const bool>();
    Positions latest(element_count(shape), Reach::none);
    for (int64_t i = 0; i < std::ssize(latest); ++i) {
        const int64_t first = i / inner * inner * extent + i % inner;
        for (int64_t k = 0; k < std::ssize(positions); ++k) {
            if (!is_masked[first + k % extent * inner]) latest[i] = std::max(latest[i], positions[k]);
        }
    }
    return Reach::of(latest, shape);
}

/// One forward pass over the graph, with a rule for each kind of operator.
class ReachAnalysis {
public:
    ReachAnalysis(Value tokens, Feeds feeds) : masks_(std::move(feeds)) {
        Positions own(extent_of(tokens, -1));
        std::iota(own.begin(), own.end(), 0);
        reaches_[tokens].raise(tokens.rank() - 1, own);
    }

    Reach run(Value scores) {
        const auto is_whole = [](const Node& node) {
            return !node.as<op::Attention>() && !node.as<op::Scan>();
        };
        const Values results = expand_unless({&scores, 1}, is_whole);
        for (const Node* node : nodes_behind(results)) {
            const Value result = node->output();
            // A mask that is made from the tokens tells which are padding, and no more.
            const bool carries = result.dtype() != DType::Bool && product(result.shape()) != 0;
            if (carries && std::ranges::any_of(node->inputs, [&](Value x) { return !of(x).is_none(); }))
                reaches_[result] = follow(*node);
            masks_.add(*node, !of(result).is_none());
        }
        return of(results.front());
    }

private:
    const Reach& of(Value x) { return reaches_[x]; }

    static Reach broadcast(const Reach& reach, Value from, Value to) {
        return reach.moved([&](int axis) { return axis + to.rank() - from.rank(); });
    }

    Reach follow(const Node& node) {
        const Value x = node.input();
        if (node.as<op::Pointwise>() || node.as<op::Expand>() || node.as<op::StopGradient>())
            return pointwise(node);
        if (node.as<op::MatMul>()) return matmul(node);
        if (node.as<op::Reshape>())
            return of(x).reshaped(to_extents(x.shape()), to_extents(node.output().shape()));
        if (const auto* op = node.as<op::Transpose>())
            return of(x).moved(
                [&](int axis) { return std::ranges::find(op->axes, axis) - op->axes.begin(); });
        if (const auto* op = node.as<op::Slice>())
            return shifted(of(x), node, op->axis, op->start.constant(), op->step);
        if (const auto* op = node.as<op::Pad>()) {
            Reach reach = of(x);
            for (int axis = 0; axis < x.rank(); ++axis) {
                if (op->before[axis] != 0 || op->after[axis] != 0)
                    reach = shifted(reach, node, axis, -op->before[axis].constant(), 1);
            }
            return reach;
        }
        if (const auto* op = node.as<op::Concat>()) return concat(node, op->axis);
        if (const auto* op = node.as<op::Gather>()) return gather(node, op->axis);
        if (const auto* op = node.as<op::Cumulate>()) {
            Reach reach = of(x);
            Positions so_far = reach.along(op->axis, extent_of(x, op->axis));
            std::inclusive_scan(so_far.begin(), so_far.end(), so_far.begin(), std::ranges::max);
            reach.raise(op->axis, so_far);
            return reach;
        }
        if (const Window* window = window_of(node)) return sliding(node, *window);
        const Axes axes = combined_axes(node);
        return axes.empty() ? Reach() : combined(node, axes);
    }

    /// Another bound along one axis. The floor stays only if the new bound is nowhere below it.
    static Reach with_axis(const Reach& reach, int axis, const Positions& positions) {
        Reach result = reach.without(axis).lowered_to(std::ranges::min(positions));
        result.raise(axis, positions);
        return result;
    }

    /// Index i of the result's axis is index start + i * step of the input's, or else padding.
    static Reach shifted(const Reach& reach, const Node& node, int axis, int64_t start, int64_t step) {
        const Positions before = reach.along(axis, extent_of(node.input(), axis));
        Positions after(extent_of(node.output(), axis), Reach::none);
        for (int64_t i = 0; i < std::ssize(after); ++i) {
            if (const int64_t from = start + i * step; from >= 0 && from < std::ssize(before))
                after[i] = before[from];
        }
        return with_axis(reach, axis, after);
    }

    Reach pointwise(const Node& node) {
        const auto operand = [&](Value x) { return broadcast(of(x), x, node.output()); };
        if (is_pointwise(node.output(), ScalarOp::Where) && masks_.is_known(node.input()) &&
            !of(node.input(1)).is_none() && !of(node.input(2)).is_none()) {
            const std::span chosen = masks_.value_of(node.input()).elements<const bool>();
            const int64_t yes = std::ranges::count(chosen, true);
            if (yes == 0 || yes == std::ssize(chosen)) return operand(node.input(yes == 0 ? 2 : 1));
            return either(operand(node.input(1)), operand(node.input(2)));
        }
        Reach reach;
        for (const Value x : node.inputs) reach.raise(operand(x));
        return without_masked(reach, node);
    }

    /// A shift may wrap the last token round to the first place, and a mask then clear that. So no masked
    /// element is held to reach further than those after it.
    Reach without_masked(const Reach& reach, const Node& node) {
        const Value result = node.output();
        const auto is_mask = [&](Value x) { return masks_.is_known(x) && !uniform_number(x); };
        const bool selects = is_pointwise(result, ScalarOp::Where) || is_pointwise(result, ScalarOp::Mul);
        if (!selects || reach.varying_axes() != 1 || std::ranges::none_of(node.inputs, is_mask)) return reach;
        for (int axis = 0; axis < result.rank(); ++axis) {
            if (!reach.varies_along(axis)) continue;
            Positions positions = reach.along(axis, extent_of(result, axis));
            if (std::ranges::is_sorted(positions)) break;
            std::inclusive_scan(positions.rbegin(), positions.rend(), positions.rbegin(), std::ranges::min);
            return with_axis(reach, axis, positions);
        }
        return reach;
    }

    Reach matmul(const Node& node) {
        const Value a = node.input(0);
        const Value b = node.input(1);
        const int a_axis = a.rank() - 1;
        const int b_axis = b.rank() - 2;
        const Value result = node.output();
        Reach reach = broadcast(of(a).without(a_axis), a, result);
        reach.raise(broadcast(of(b).without(b_axis), b, result));
        if (!of(a).varies_along(a_axis) && !of(b).varies_along(b_axis)) return reach;

        Positions summed = of(a).along(a_axis, extent_of(a, a_axis));
        std::ranges::transform(summed, of(b).along(b_axis, std::ssize(summed)), summed.begin(),
                               std::ranges::max);
        const Tensor* in_a = masks_.masked_in(a);
        const Tensor* in_b = masks_.masked_in(b);
        const Reach by_rows = broadcast(over_axis(summed, a_axis, in_a), a, result);
        const Reach by_columns = broadcast(over_axis(summed, b_axis, in_b), b, result);
        if (!in_a || !in_b) reach.raise(in_a ? by_rows : by_columns);
        return reach;
    }

    /// A maximum that only sets a scale tells nothing of the future: that of attention's scores before their
    /// exponential, or that of a whole tensor before it is quantized.
    bool sets_a_scale(const Node& node) {
        const auto* op = node.as<op::Reduce>();
        return op && (op->combine == Combine::Max || op->combine == Combine::Min) &&
               (product(node.output().shape()) == 1 || of(node.input()).varying_axes() > 1);
    }

    Reach combined(const Node& node, const Axes& axes) {
        const Value x = node.input();
        Reach reach = of(x);
        for (const int axis : axes) {
            if (x.dim(axis) != node.output().dim(axis)) reach = reach.without(axis);
        }
        if (sets_a_scale(node)) return reach;
        for (const int axis : axes) {
            if (!of(x).varies_along(axis)) continue;
            Reach all = over_axis(of(x).along(axis, extent_of(x, axis)), axis, masks_.masked_in(x));
            for (const int other : axes) all = all.without(other);
            reach.raise(all);
        }
        return reach;
    }

    Reach concat(const Node& node, int axis) {
        Reach others;
        Positions joined;
        for (const Value part : node.inputs) {
            std::ranges::copy(of(part).along(axis, extent_of(part, axis)), back_inserter(joined));
            others.raise(of(part).without(axis).lowered_to(Reach::none));
        }
        return with_axis(others, axis, joined);
    }

    Reach gather(const Node& node, int axis) {
        const Value table = node.input(0);
        const Value indices = node.input(1);
        const auto into_result = [&](int index_axis) { return axis + index_axis; };
        Reach reach = of(table).without(axis).moved(
            [&](int other) { return other < axis ? other : other + indices.rank() - 1; });
        reach.raise(of(indices).moved(into_result));
        if (!of(table).varies_along(axis) || !masks_.is_known(indices)) return reach;

        const int64_t extent = extent_of(table, axis);
        const Positions rows = of(table).along(axis, extent);
        Positions read;
        for (const int64_t index : masks_.value_of(indices).integers())
            read.push_back(rows[(index % extent + extent) % extent]);
        reach.raise(Reach::of(read, to_extents(indices.shape())).moved(into_result));
        return reach;
    }

    /// A kernel with masked taps may be causal however it is padded.
    Reach sliding(const Node& node, const Window& window) {
        const Value x = node.input();
        const bool has_kernel = node.inputs.size() > 1;
        if (has_kernel && masks_.masked_in(node.input(1))) return {};
        const bool is_transposed = node.as<op::ConvGradInput>() != nullptr;
        Reach reach = of(x);
        if (has_kernel) {
            const auto* conv = node.as<op::Conv>();
            if (conv && conv->groups == 1)
                reach.raise(over_axis(reach.along(1, extent_of(x, 1)), 1, nullptr));
            reach = reach.without(1);
        }
        for (int i = 0; i < window.rank(); ++i) {
            const Positions before = reach.along(i + 2, extent_of(x, i + 2));
            Positions after(extent_of(node.output(), i + 2), Reach::none);
            const int64_t windows = std::ssize(is_transposed ? before : after);
            const int64_t covered = std::ssize(is_transposed ? after : before);
            for (int64_t place = 0; place < windows; ++place) {
                for (int64_t tap = 0; tap < window.size[i]; ++tap) {
                    const int64_t at =
                        place * window.strides[i] + tap * window.dilations[i] - window.pads_before[i];
                    if (at < 0 || at >= covered) continue;
                    int& latest = after[is_transposed ? at : place];
                    latest = std::max(latest, before[is_transposed ? place : at]);
                }
            }
            reach = with_axis(reach, i + 2, after);
        }
        return reach;
    }

    Masks masks_;
    std::unordered_map<Value, Reach> reaches_;
};

}  // namespace

std::optional<Lookahead> find_lookahead(Value scores, int time_axis, Value tokens, Feeds feeds) {
    const Reach reach = ReachAnalysis(tokens, std::move(feeds)).run(scores);
    const Positions latest = reach.along(time_axis, extent_of(scores, time_axis));
    for (int position = 0; position < std::ssize(latest); ++position) {
        if (latest[position] > position) return {{position, latest[position]}};
    }
    return std::nullopt;
}

}  // namespace ortrain
