#include "transform/tokens/token_axes.h"

#include <algorithm>
#include <ranges>

#include "ops/attention.h"
#include "ops/ops.h"

namespace ortrain {
namespace {

/// A shape in which the examples and the positions have axes of their own.
struct Digits {
    Shape shape;
    Axes order{0, 0};  ///< those two axes, and then the others

    Digits(const Shape& whole, const TokenLayout& layout) {
        if (!layout.example) shape.emplace_back(1);
        for (int axis = 0; axis < std::ssize(whole); ++axis) {
            std::vector<std::tuple<int64_t, int64_t, int>> held;  // the stride, the count, and which it is
            if (layout.example && layout.example->axis == axis)
                held.emplace_back(layout.example->stride, layout.grid.examples, 0);
            if (layout.position.axis == axis)
                held.emplace_back(layout.position.stride, layout.grid.length, 1);
            std::ranges::sort(held, std::greater{});
            int64_t rest = whole[axis].constant();
            const bool broadcasts = rest == 1;
            for (const auto& [stride, count, which] : held) {
                if (rest > stride * count) add_other(rest / (stride * count));
                order[which] = static_cast<int>(shape.size());
                shape.emplace_back(broadcasts ? 1 : count);
                rest = broadcasts ? 1 : stride;
            }
            if (rest > 1) add_other(rest);
        }
    }

    /// Undoes the transpose by `order`.
    Value in_place(Value x) const {
        Axes back(order.size());
        for (int i = 0; i < std::ssize(order); ++i) back[order[i]] = i;
        return transpose(x, back);
    }

    void add_other(int64_t extent) {
        order.push_back(static_cast<int>(shape.size()));
        shape.emplace_back(extent);
    }
};

TokenLayout moved(TokenLayout layout, const auto& renumber) {
    if (layout.example) layout.example->axis = renumber(layout.example->axis);
    layout.position.axis = renumber(layout.position.axis);
    return layout;
}

/// The tokens that only fill a list up hold zeros, where these would give a NaN, or a gradient of NaN.
bool is_singular(ScalarOp function, int operand) {
    using enum ScalarOp;
    return function == Sqrt || function == Log || function == Pow || (function == Div && operand == 1);
}

/// Whether it is worth packing the tokens as far as this node.
bool is_worth_packing(const Node& node) {
    return node.as<op::MatMul>() || node.as<op::MaskedMatMul>() || node.as<op::Attention>() ||
           node.as<op::Normalize>() || node.as<op::CrossEntropy>() || node.as<op::Reduce>() ||
           node.as<op::LogSumExp>() || node.as<op::TopK>();
}

}  // namespace

Shape TokenLayout::packed(Shape shape, int64_t tokens) const {
    if (example && shape[example->axis] != 1)
        shape[example->axis] = shape[example->axis].constant() / grid.examples;
    shape[position.axis] = shape[position.axis].constant() / grid.length * tokens;
    return shape;
}

Value TokenLayout::tokens_first(Value x) const {
    const Digits digits(x.shape(), *this);
    return transpose(reshape(x, digits.shape), digits.order);
}

Value TokenLayout::padded_from(Value rows, const Shape& shape) const {
    return reshape(Digits(shape, *this).in_place(rows), shape);
}

Value TokenLayout::rows_of_packed(Value x, const Shape& shape, int64_t tokens) const {
    Digits digits(shape, *this);
    digits.shape[digits.order[0]] = 1;
    digits.shape[digits.order[1]] = tokens;
    return squeeze(transpose(reshape(x, digits.shape), digits.order), {0});
}

Value TokenLayout::packed_from(Value rows, const Shape& shape) const {
    return reshape(Digits(shape, *this).in_place(unsqueeze(rows, {0})),
                   packed(shape, rows.dim(0).constant()));
}

TokenAxes::TokenAxes(Inputs results, Inputs data, int64_t examples) : nodes_(nodes_behind(results)) {
    for (const Node* node : nodes_) {
        const auto any_input_in = [&](const auto& set) {
            return std::ranges::any_of(node->inputs, [&](Value x) { return set.contains(&x.node()); });
        };
        const bool is_data = node->as<op::Input>() && std::ranges::count(data, node->output()) > 0;
        const bool is_open = node->inputs.empty() && !node->as<op::Constant>() && !node->as<op::Iota>();
        if (is_data || any_input_in(on_data_)) on_data_.insert(node);
        if ((is_open && !is_data) || any_input_in(unknown_)) unknown_.insert(node);

        const bool follows = any_input_in(following_);
        const auto layout = follows ? follow(*node) : begin_at(*node, examples);
        if (layout) layouts_.emplace(node->output(), *layout);
        if (layout || follows) following_.insert(node);
    }
    trim();
}

const TokenLayout* TokenAxes::layout_of(Value x) const {
    const auto found = layouts_.find(x);
    return found == layouts_.end() ? nullptr : &found->second;
}

/// A lookup in a table, with an index for each position.
std::optional<TokenLayout> TokenAxes::begin_at(const Node& node, int64_t examples) const {
    const auto* lookup = node.as<op::Gather>();
    if (!lookup || lookup->axis != 0 || node.input(0).rank() != 2 || node.input(1).rank() != 2 ||
        !is_float(node.output().dtype()) || product(node.output().shape()) == 0)
        return std::nullopt;
    const Value indices = node.input(1);
    const TokenGrid grid{indices.dim(0).constant(), indices.dim(1).constant()};
    const bool is_of_batch = on_data_.contains(&indices.node()) || grid.examples == examples;
    if (on_data_.contains(&node.input(0).node()) || !is_of_batch || grid.length < 2) return std::nullopt;
    return {{grid, grid.examples > 1 ? std::optional(ExampleAxis{0}) : std::nullopt, {1}}};
}

/// All packed inputs must send their tokens to the same place.
std::optional<TokenLayout> TokenAxes::follow(const Node& node) const {
    if (node.types.size() > 1 || product(node.output().shape()) == 0) return std::nullopt;
    const size_t needs_packed = node.as<op::Concat>()      ? node.inputs.size()
                                : node.as<op::Attention>() ? 3
                                : node.as<op::Pointwise>() ? 0
                                                           : 1;
    std::optional<TokenLayout> agreed;
    for (int input = 0; input < std::ssize(node.inputs); ++input) {
        const TokenLayout* before = layout_of(node.input(input));
        if (!before && input >= needs_packed && !follows_tokens(node.input(input))) continue;
        const auto after = before ? through(node, input, *before) : std::nullopt;
        if (!after || (agreed && after != agreed)) return std::nullopt;
        agreed = after;
    }
    return agreed;
}

std::optional<TokenLayout> TokenAxes::through(const Node& node, int input, TokenLayout layout) const {
    const auto when = [&](bool holds) { return holds ? std::optional(layout) : std::nullopt; };
    const int rank = node.input(input).rank();
    const auto* pointwise = node.as<op::Pointwise>();
    if (pointwise && is_singular(pointwise->function, input)) return std::nullopt;
    if (pointwise || node.as<op::Expand>() || node.as<op::StopGradient>())
        return moved(layout, [&](int axis) { return axis + node.output().rank() - rank; });
    if (const auto* op = node.as<op::Concat>()) return when(!layout.holds_tokens(op->axis));
    if (node.as<op::Attention>()) {
        const bool has_own_axis =
            layout.position.axis == rank - 2 && node.input(input).dim(-2) == layout.grid.length;
        return when(input < 3 && has_own_axis && !layout.holds_tokens(rank - 1) && is_known(node.input(3)));
    }
    if (input > 0) return std::nullopt;

    if (node.as<op::MatMul>()) return when(node.input(1).rank() == 2 && !layout.holds_tokens(rank - 1));
    if (node.as<op::MaskedMatMul>()) return when(!layout.holds_tokens(1));
    if (const auto* op = node.as<op::Slice>()) return when(!layout.holds_tokens(op->axis));
    if (const auto* op = node.as<op::Transpose>()) {
        return moved(layout, [&](int axis) {
            return static_cast<int>(std::ranges::find(op->axes, axis) - op->axes.begin());
        });
    }
    if (const auto* op = node.as<op::CrossEntropy>()) {
        if (layout.holds_tokens(op->class_axis)) return std::nullopt;
        return moved(layout, [&](int axis) { return axis > op->class_axis ? axis - 1 : axis; });
    }
    if (node.as<op::Reshape>()) {
        const auto position = after_reshape(node, layout.position, layout.grid.length);
        const auto example =
            layout.example ? after_reshape(node, *layout.example, layout.grid.examples) : std::nullopt;
        if (!position || example.has_value() != layout.example.has_value()) return std::nullopt;
        return {{layout.grid, example, *position}};
    }
    return when(node.inputs.size() == 1 && !node.as<op::MaxPool>() && !node.as<op::AveragePool>() &&
                !node.as<op::MaxPoolIndices>() && !works_along(node, layout.position.axis) &&
                !(layout.example && works_along(node, layout.example->axis)));
}

/// What comes after the last costly node stays as it is. The masks are among it that show the padding to be
/// of no use.
void TokenAxes::trim() {
    std::unordered_set<Value> kept;
    for (const Node* node : std::views::reverse(nodes_)) {
        if (!layouts_.contains(node->output())) continue;
        if (is_worth_packing(*node) || kept.contains(node->output())) {
            kept.insert(node->inputs.begin(), node->inputs.end());
        } else {
            layouts_.erase(node->output());
        }
    }
}

}  // namespace ortrain
