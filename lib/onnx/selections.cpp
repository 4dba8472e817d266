#include "onnx/selections.h"

#include <algorithm>
#include <map>

#include "base/error.h"
#include "graph/copy.h"
#include "ops/ops.h"
#include "ops/scan.h"

namespace ortrain {
namespace {

/// The axes along which a node combines or shifts elements, where it treats all other axes alike.
std::optional<Axes> axes_at_work(const Node& node) {
    if (node.as<op::Pointwise>() || node.as<op::StopGradient>() || node.as<op::Transpose>()) return Axes{};
    if (const auto* op = node.as<op::Softmax>()) return Axes{op->axis};
    if (const auto* op = node.as<op::LogSoftmax>()) return Axes{op->axis};
    if (const auto* op = node.as<op::CrossEntropy>()) return Axes{op->class_axis};
    if (const auto* op = node.as<op::TopK>()) return Axes{op->axis};
    if (const auto* op = node.as<op::Concat>()) return Axes{op->axis};
    if (const auto* op = node.as<op::LogSumExp>()) return op->axes;
    if (const auto* op = node.as<op::Normalize>()) return op->axes;
    if (node.as<op::Conv>() || node.as<op::MaxPool>() || node.as<op::AveragePool>())
        return axis_range(1, node.input().rank());
    return std::nullopt;
}

/// The indices of the true elements, and then the first of them over again: what a model computes from an
/// element that it did not select may well be NaN.
Value compacted(Value mask, Value count) {
    Graph& graph = mask.graph();
    const Value places = iota(graph, mask.dim(0));
    const Value slots = where(mask, cumulate(Combine::Sum, cast(mask, DType::I64), 0), 0);
    const Value listed =
        scatter(Combine::Replace, full(graph, {DType::I64, {mask.dim(0) + 2}}, 0), slots, places, 0);
    return where(places < count, slice(listed, 0, 1, mask.dim(0)), slice(listed, 0, 1, 1));
}

}  // namespace

class Selections::Padder {
public:
    Padder(Graph& graph, const std::vector<Selection>& selections) : graph_(graph), selections_(selections) {}

    Values run(Inputs values) {
        Values roots(values.begin(), values.end());
        for (const Selection& selection : selections_) roots.push_back(selection.indices);
        for (const Selection& selection : selections_) roots.push_back(selection.mask);
        std::vector<const Node*> nodes = nodes_behind(roots);
        std::ranges::sort(nodes, {}, &Node::id);  // so that a count is known before anything reads it
        for (const Node* node : nodes) visit(*node);

        Values results;
        for (const Value value : values) {
            if (!padded_axes(value.shape()).empty()) {
                throw unsupported(
                    "the size of the result of node '{}' depends on what a mask selects; name a value from "
                    "before the selection with --target, or the loss after it with --loss-output",
                    value.node().origin->name);
            }
            results.push_back(copies_.at(value));
        }
        return results;
    }

private:
    struct Count {
        Dim most;
        Value value;
    };

    // ---- Sizes ----

    bool varies(const Dim& dim) const {
        if (dim.form() == Dim::Form::Symbol) return counts_.contains(format_as(dim));
        return std::ranges::any_of(dim.operands(), [&](const Dim& operand) { return varies(operand); });
    }

    Axes padded_axes(const Shape& shape) const {
        Axes axes = axis_range(0, static_cast<int>(shape.size()));
        std::erase_if(axes, [&](int axis) { return !varies(shape[axis]); });
        return axes;
    }

    /// What the size is if every mask selects all, or else nothing.
    Dim extreme(const Dim& dim, bool selects_all) const {
        if (!varies(dim)) return dim;
        if (dim.form() == Dim::Form::Symbol) return selects_all ? counts_.at(format_as(dim)).most + 1 : 1;
        const Dim a = extreme(dim.operands()[0], selects_all);
        const Dim b = extreme(dim.operands()[1], selects_all);
        switch (dim.form()) {
            case Dim::Form::Sum: return a + b;
            case Dim::Form::Product: return a * b;
            case Dim::Form::FloorDiv: return floor_div(a, b);
            case Dim::Form::Min: return min(a, b);
            default: return max(a, b);
        }
    }

    Dim bound(const Dim& dim) const {
        if (!varies(dim)) return dim;
        check(extreme(dim, false).upper_bound() <= 0);  // or it might not grow with the counts
        return max(extreme(dim, true), 0);
    }

    Shape bound(Shape shape) const {
        for (Dim& dim : shape) dim = bound(dim);
        return shape;
    }

    /// What the size is in this run.
    Value actual(const Dim& dim) const {
        if (!varies(dim)) return dim_value(graph_, dim);
        if (dim.form() == Dim::Form::Symbol) return counts_.at(format_as(dim)).value + 1;
        const Value a = actual(dim.operands()[0]);
        const Value b = actual(dim.operands()[1]);
        switch (dim.form()) {
            case Dim::Form::Sum: return a + b;
            case Dim::Form::Product: return a * b;
            case Dim::Form::FloorDiv:
                return cast(floor(cast(a, DType::F64) / cast(b, DType::F64)), DType::I64);
            case Dim::Form::Min: return min(a, b);
            default: return max(a, b);
        }
    }

    /// True where an element is no padding along any of the axes.
    Value is_real(const Shape& shape, const Axes& axes) const {
        Value real = scalar(graph_, DType::Bool, 1);
        for (const int axis : axes) {
            if (varies(shape[axis]))
                real = real & (positions(graph_, bound(shape), axis) < actual(shape[axis]));
        }
        return real;
    }

    Value filled(Value x, const Axes& axes, Operand padding) const {
        const bool is_padded = std::ranges::any_of(axes, [&](int axis) { return varies(x.dim(axis)); });
        return is_padded ? where(is_real(x.shape(), axes), copies_.at(x), padding) : copies_.at(x);
    }

    // ---- Nodes ----

    static void check(bool holds) {
        if (holds) return;
        throw unsupported(
            "ortrain cannot plan this on as many elements as a mask selects; keep all the elements, and "
            "multiply by the mask");
    }

    bool is_affected(const Node& node) const {
        const auto is_padded = [&](Value x) { return !padded_axes(x.shape()).empty(); };
        const auto is_inner = [&](const Node* inner) { return is_affected(*inner); };
        const auto* loop = node.as<op::Scan>();
        const auto* sizes = node.as<op::Dims>();
        const auto* part = node.as<op::Slice>();
        return std::ranges::any_of(node.inputs, is_padded) ||
               std::ranges::any_of(node.outputs(), is_padded) ||
               (sizes && !padded_axes(sizes->elements).empty()) || (part && varies(part->start)) ||
               (loop && std::ranges::any_of(nodes_behind(loop->body->results), is_inner));
    }

    void visit(const Node& node) {
        const OriginScope origin(node);
        const auto selection = std::ranges::find(selections_, node.output(), &Selection::indices);
        try {
            if (selection != selections_.end()) {
                copies_[node.output()] = select(*selection);
            } else if (is_affected(node)) {
                copies_[node.output()] = padded(node);
            } else {
                copy_node(graph_, node, copies_);
            }
        } catch (const Error& error) {
            throw error.within(fmt::format("node '{}'", node.origin->name));
        }
    }

    Value select(const Selection& selection) {
        const Value mask = filled(selection.mask, {0}, 0);
        const Value count = sum_all(cast(mask, DType::I64));
        counts_[selection.symbol] = {mask.dim(0), count};
        return compacted(mask, count);
    }

    Value again(const Node& node, Op op) const {
        Values inputs;
        for (const Value input : node.inputs) inputs.push_back(copies_.at(input));
        return graph_.add(std::move(op), inputs);
    }

    /// Broadcasting must not join a selection with anything of another size.
    void check_aligned(const Node& node, int ignored_axes = 0) const {
        for (const Value input : node.inputs) {
            for (int axis = -input.rank(); axis < -ignored_axes; ++axis) {
                const Dim& result = node.output().dim(axis);
                if (varies(input.dim(axis)) || varies(result))
                    check(input.dim(axis) == result || input.dim(axis) == 1);
            }
        }
    }

    /// Padding stays at the end of an axis so long as the axes before it stay apart from it.
    Shape outer_sizes(const Shape& shape) const {
        Shape sizes;
        for (const int axis : padded_axes(shape)) sizes.push_back(product(std::span(shape).first(axis)));
        return sizes;
    }

    Value padded(const Node& node) const {
        if (const auto* op = node.as<op::Dims>()) {
            Values sizes;
            for (const Dim& element : op->elements) sizes.push_back(cast(actual(element), op->dtype));
            return reshape(stack(sizes, 0), to_shape(op->shape));
        }
        if (const auto* op = node.as<op::Iota>()) return iota(graph_, bound(op->count));
        if (const auto* op = node.as<op::Random>())
            return random_uniform(graph_, bound(op->shape), op->stream);
        if (const auto* op = node.as<op::Reshape>()) {
            check(outer_sizes(node.input().shape()) == outer_sizes(op->shape));
            return again(node, op::Reshape{bound(op->shape)});
        }
        if (const auto* op = node.as<op::Slice>()) {
            check(!varies(op->start) && (op->step > 0 || !varies(op->count)));
            return again(node, op::Slice{op->axis, op->start, bound(op->count), op->step});
        }
        if (const auto* op = node.as<op::Reduce>()) {
            const Value neutral = identity_of(graph_, op->combine, node.input().dtype());
            return graph_.add(node.op, {filled(node.input(), op->axes, neutral)});
        }
        if (const auto* op = node.as<op::Gather>()) return padded_gather(node, op->axis);
        if (const auto* op = node.as<op::Scatter>()) return padded_scatter(node, *op);
        if (node.as<op::MatMul>()) return padded_matmul(node);
        if (node.as<op::Cumulate>()) return again(node, node.op);
        if (node.as<op::Expand>() || node.as<op::Pointwise>() || node.as<op::Concat>()) check_aligned(node);
        if (const auto* op = node.as<op::Expand>()) return again(node, op::Expand{bound(op->shape)});

        const std::optional<Axes> axes = axes_at_work(node);
        check(axes && std::ranges::none_of(*axes, [&](int axis) { return varies(node.input().dim(axis)); }));
        if (const auto* op = node.as<op::TopK>()) check(!varies(op->k));
        return again(node, node.op);
    }

    Value padded_matmul(const Node& node) const {
        const Value a = node.input(0);
        const Value b = node.input(1);
        check_aligned(node, 2);
        check(a.dim(-1) == b.dim(-2) || (!varies(a.dim(-1)) && !varies(b.dim(-2))));
        return matmul(filled(a, {a.rank() - 1}, 0), filled(b, {b.rank() - 2}, 0));
    }

    Value wrapped_indices(const Node& node, int axis) const {
        const Value indices = copies_.at(node.input(1));
        return where(indices < 0, indices + actual(node.input().dim(axis)), indices);
    }

    /// Where nothing is selected the padding is arbitrary, so its gradient may be NaN.
    Value padded_gather(const Node& node, int axis) const {
        const Value y = gather(copies_.at(node.input()), wrapped_indices(node, axis), axis);
        if (!is_float(y.dtype())) return y;
        return where(is_real(node.output().shape(), axis_range(0, y.rank())), y, stop_gradient(y));
    }

    /// The padding goes to a spare element at the front.
    Value padded_scatter(const Node& node, const op::Scatter& op) const {
        const Value indices = node.input(1);
        const Value base = copies_.at(node.input());
        const Value wrapped = wrapped_indices(node, op.axis);
        const Value targets = where(is_real(indices.shape(), axis_range(0, indices.rank())), wrapped + 1, 0);
        Value updates = copies_.at(node.input(2));
        if (indices.rank() == 1 && varies(indices.dim(0)))
            updates = pad_axis(updates, op.axis, 0, targets.dim(0) - updates.dim(op.axis));
        const Value y = scatter(op.combine, pad_axis(base, op.axis, 1, 0), targets, updates, op.axis);
        return slice(y, op.axis, 1, base.dim(op.axis));
    }

    Graph& graph_;
    const std::vector<Selection>& selections_;
    std::map<std::string, Count> counts_;  ///< by symbol
    Copies copies_;
};

Value Selections::add(Value mask) {
    const auto known = std::ranges::find(selections_, mask, &Selection::mask);
    if (known != selections_.end()) return known->indices;
    if (std::ranges::any_of(nodes_behind({&mask, 1}),
                            [](const Node* node) { return node->as<op::Argument>(); }))
        throw unsupported(
            "it selects by a mask within a loop; keep all the elements, and multiply by the mask");
    std::string symbol = fmt::format("selection#{}", mask.graph().size());
    const Value indices = input(mask.graph(), symbol, {DType::I64, {Dim::symbol(symbol) - 1}});
    return selections_.emplace_back(std::move(symbol), mask, indices).indices;
}

Values Selections::padded(Inputs values) const {
    if (selections_.empty() || values.empty()) return {values.begin(), values.end()};
    return Padder(values.front().graph(), selections_).run(values);
}

}  // namespace ortrain
