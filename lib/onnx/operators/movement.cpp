// Operators that rearrange elements in a way that shapes alone decide.

#include <algorithm>

#include "onnx/operators/formulas.h"
#include "onnx/operators/table.h"
#include "ops/ops.h"

namespace ortrain {
namespace {

/// What -1 stands for beside the other extents. Those on both sides cancel first, even if they are 0.
Dim remaining_extent(Shape from, const Shape& others) {
    Dim divisor = 1;
    for (const Dim& extent : others) {
        const auto same = std::ranges::find(from, extent);
        if (same != from.end()) {
            from.erase(same);
        } else {
            divisor = divisor * extent;
        }
    }
    require(divisor != 0, "-1 could be any extent beside a 0");
    return floor_div(product(from), divisor);
}

Value reshape_to_input(Call& call) {
    const Value x = call.input();
    Shape shape = call.input_dims(1);
    const bool zero_copies = !call.flag("allowzero");
    for (int axis = 0; axis < std::ssize(shape); ++axis) {
        if (zero_copies && shape[axis] == 0) shape[axis] = x.dim(axis);
    }
    require(std::ranges::count(shape, Dim(-1)) <= 1, "the shape {} has more than one -1",
            format_shape(shape));
    if (const auto open = std::ranges::find(shape, Dim(-1)); open != shape.end()) {
        Shape others = shape;
        std::erase(others, Dim(-1));
        *open = remaining_extent(x.shape(), others);
    }
    return reshape(x, shape);
}

Value flatten_to_matrix(Call& call) {
    const Value x = call.input();
    const int axis = call.integer("axis", 1) == x.rank() ? x.rank() : call.axis(x.rank(), 1);
    return flatten(flatten(x, axis, x.rank()), 0, axis);
}

Value squeeze_axes(Call& call) {
    const Value x = call.input();
    const Axes axes = call.axes(x.rank(), 1, 13);
    if (!axes.empty()) return squeeze(x, axes);
    Shape shape = x.shape();
    std::erase(shape, Dim(1));
    return reshape(x, shape);
}

Value unsqueeze_axes(Call& call) {
    const Value x = call.input();
    const auto axes = call.opset() < 13 ? call.integers("axes") : call.input_integers(1);
    return unsqueeze(x, to_axes(axes, x.rank() + static_cast<int>(axes.size())));
}

Value permute(Call& call) {
    const Value x = call.input();
    Axes axes = axis_range(0, x.rank());
    std::ranges::reverse(axes);
    if (call.has("perm")) axes = to_axes(call.integers("perm"), x.rank());
    require(std::ssize(axes) == x.rank(), "'perm' must name every axis");
    return transpose(x, axes);
}

Value concatenate(Call& call) {
    return concat(call.inputs(), normalize_axis(call.integer("axis"), call.input().rank()));
}

/// A Slice's start or end, counted from the front. It may lie outside the axis.
Dim slice_position(const Dim& given, const Dim& extent) {
    // Exporters write "to the end" as some huge number.
    const int64_t beyond = extent.is_constant() ? extent.constant() + 1 : 1'000'000'000;
    if (given.is_constant() && given.constant() >= beyond) return extent;
    if (given.is_constant() && given.constant() <= -beyond) return -1;
    return given + extent * is_less(given, 0);
}

/// How much of [from, to) lies in [0, extent). Of these four bounds most provably exceed another, where the
/// difference of two clamped ends would double the size of a symbolic extent with each slice of a chain.
Dim overlap(const Dim& from, const Dim& to, const Dim& extent) {
    const Dim length = min(min(to - from, to), min(extent - from, extent));
    return length == extent ? extent : max(length, 0);
}

Value slice_axis(Value x, int axis, const Dim& start, const Dim& end, int64_t step) {
    require(step != 0, "a step is zero");
    constexpr int64_t longest_step = int64_t{1} << 48;
    step = std::clamp(step, -longest_step, longest_step);
    const Dim& extent = x.dim(axis);
    const Dim from = slice_position(start, extent);
    const Dim to = slice_position(end, extent);
    // ONNX moves a start before the axis onto its first element, even going backwards.
    const Dim length = step > 0 ? overlap(from, to, extent) : overlap(to + 1, max(from, 0) + 1, extent);
    const Dim count = ceil_div(length, std::abs(step));
    if (count == 0) return slice(x, axis, 0, 0);
    const Dim first =
        step > 0 && from.upper_bound() <= 0 ? 0 : clamp(from, 0, step > 0 ? extent : extent - 1);
    return slice(x, axis, first, count, count == 1 ? 1 : step);
}

Value slice_axes(Call& call) {
    Value x = call.input();
    const std::vector<Dim> starts = call.moved_list("starts", 1, 10);
    const std::vector<Dim> ends = call.moved_list("ends", 2, 10);
    Axes axes = call.axes(x.rank(), 3, 10);
    if (axes.empty()) axes = axis_range(0, static_cast<int>(starts.size()));
    const Extents steps =
        call.opset() >= 10 && call.has_input(4) ? call.input_integers(4) : Extents(axes.size(), 1);
    require(starts.size() == axes.size() && ends.size() == axes.size() && steps.size() == axes.size(),
            "starts, ends, axes and steps must have one length");
    for (size_t i = 0; i < axes.size(); ++i) x = slice_axis(x, axes[i], starts[i], ends[i], steps[i]);
    return x;
}

Values split(Call& call) {
    const Value x = call.input();
    const int axis = call.axis(x.rank(), 0);
    const int count = call.output_count();
    require(call.integer("num_outputs", count) == count, "'num_outputs' is not the number of outputs");
    std::vector<Dim> sizes = call.moved_list("split", 1, 13);
    if (sizes.empty()) {
        const Dim each = ceil_div(x.dim(axis), count);
        sizes.assign(count, each);
        if (call.opset() >= 18) sizes.back() = x.dim(axis) - each * (count - 1);
    }
    require(std::ssize(sizes) == count, "it has {} sizes for {} outputs", sizes.size(), count);
    return split_into(x, axis, sizes);
}

Value tile(Call& call) {
    Value x = call.input();
    const std::vector<Dim> repeats = call.input_dims(1);
    require(std::ssize(repeats) == x.rank(), "it needs one count for each axis");
    for (int axis = 0; axis < x.rank(); ++axis) {
        if (repeats[axis] == 1) continue;
        Shape copies(x.rank() + 1, 1);
        copies[axis] = repeats[axis];
        x = flatten(expand(unsqueeze(x, {axis}), copies), axis, axis + 2);
    }
    return x;
}

int64_t block_size(Call& call) {
    const int64_t block = call.integer("blocksize");
    require(block > 0, "'blocksize' must be positive");
    return block;
}

Value depth_to_space(Call& call) {
    const Value x = call.input_of_rank(0, 4);
    const Dim block = block_size(call);
    const Dim channels = floor_div(x.dim(1), block * block);
    const Value blocks = call.choice("mode", {"DCR", "CRD"}) == "DCR"
                             ? transpose(reshape(x, {x.dim(0), block, block, channels, x.dim(2), x.dim(3)}),
                                         {0, 3, 4, 1, 5, 2})
                             : transpose(reshape(x, {x.dim(0), channels, block, block, x.dim(2), x.dim(3)}),
                                         {0, 1, 4, 2, 5, 3});
    return flatten(flatten(blocks, 4, 6), 2, 4);
}

Value space_to_depth(Call& call) {
    const Value x = call.input_of_rank(0, 4);
    const Dim block = block_size(call);
    const Shape blocks{x.dim(0), x.dim(1), floor_div(x.dim(2), block), block, floor_div(x.dim(3), block),
                       block};
    const Axes order =
        call.choice("mode", {"DCR", "CRD"}) == "DCR" ? Axes{0, 3, 5, 1, 2, 4} : Axes{0, 1, 3, 5, 2, 4};
    return flatten(transpose(reshape(x, blocks), order), 1, 4);
}

/// The element of an axis that stands at each position, inside the axis or out.
Value padding_source(std::string_view mode, Value position, const Dim& extent) {
    const auto size = [&](const Dim& dim) { return dim_value(position.graph(), dim); };
    const auto rest = [](Value a, Value b) { return pointwise(ScalarOp::Rem, {a, b}); };
    if (mode == "edge") return min(max(position, 0), size(extent - 1));
    if (mode == "wrap") return rest(rest(position, size(extent)) + size(extent), size(extent));
    const Value period = size(max(2 * extent - 2, 1));
    const Value phase = rest(abs(position), period);
    return min(phase, period - phase);
}

/// Negative amounts crop first, so that only what remains is repeated.
Value pad_with_own_elements(std::string_view mode, Value x, Shape before, Shape after) {
    // With an image's channels last, as convolutions have them, a Gather moves whole pixels.
    const auto is_padded = [&](int axis) { return before[axis] != 0 || after[axis] != 0; };
    if (x.rank() > 2 && is_padded(x.rank() - 1) && !is_padded(1)) {
        for (Shape* amounts : {&before, &after})
            std::rotate(amounts->begin() + 1, amounts->begin() + 2, amounts->end());
        return move_axis(pad_with_own_elements(mode, move_axis(x, 1, -1), before, after), -1, 1);
    }
    for (int axis = 0; axis < x.rank(); ++axis) {
        x = pad_axis(x, axis, min(before[axis], 0), min(after[axis], 0));
        const Dim lead = max(before[axis], 0);
        const Dim added = lead + max(after[axis], 0);
        if (added == 0) continue;
        require(x.dim(axis) != 0, "axis {} is empty, so it has nothing to pad with", axis);
        const Value position = iota(x.graph(), x.dim(axis) + added) - dim_value(x.graph(), lead);
        x = gather(x, padding_source(mode, position, x.dim(axis)), axis);
    }
    return x;
}

Value pad_axes(Call& call) {
    const Value x = call.input();
    const std::vector<Dim> amounts = call.moved_list("pads", 1, 11);
    const Value fill =
        call.opset() < 11 ? scalar(call.graph(), x.dtype(), call.number("value", 0)) : call.optional_input(2);
    const Axes axes =
        call.opset() >= 18 && call.has_input(3) ? call.axes(x.rank(), 3, 18) : axis_range(0, x.rank());
    require(amounts.size() == 2 * axes.size(), "it needs two amounts for each of {} axes", axes.size());
    Shape before(x.rank());
    Shape after(x.rank());
    for (size_t i = 0; i < axes.size(); ++i) {
        before[axes[i]] = amounts[i];
        after[axes[i]] = amounts[axes.size() + i];
    }
    const std::string_view mode = call.choice("mode", {"constant", "reflect", "edge", "wrap"});
    if (mode != "constant") return pad_with_own_elements(mode, x, before, after);
    if (!fill || product(fill.shape()) == 0) return pad(x, before, after);
    if (const auto number = uniform_number(as_scalar(fill))) return pad(x, before, after, *number);
    const Value inside = pad(full(call.graph(), {DType::F32, x.shape()}, 1), before, after) > 0;
    return where(inside, pad(x, before, after), as_scalar(fill));
}

/// An odd element is cropped from the end, or added there.
Value center_crop_pad(Call& call) {
    Value x = call.input();
    const Shape shape = call.input_dims(1);
    const Axes axes = call.has("axes") ? to_axes(call.integers("axes"), x.rank()) : axis_range(0, x.rank());
    require(shape.size() == axes.size(), "it needs one extent for each of {} axes", axes.size());
    for (size_t i = 0; i < axes.size(); ++i) {
        const Dim growth = shape[i] - x.dim(axes[i]);
        const Dim before = floor_div(growth + is_less(growth, 0), 2);
        x = pad_axis(x, axes[i], before, growth - before);
    }
    return x;
}

Value triangle(Call& call) {
    const Value x = call.input();
    const Shape matrix{x.dim(-2), x.dim(-1)};
    const Value diagonal = positions(call.graph(), matrix, 1) - positions(call.graph(), matrix, 0);
    const Operand k = call.has_input(1) ? Operand(as_scalar(call.input(1))) : 0;
    return where(call.flag("upper", true) ? diagonal >= k : diagonal <= k, x, 0);
}

}  // namespace

OperatorTable movement_operators() {
    return {
        {"Reshape", reshape_to_input},
        {"Flatten", flatten_to_matrix},
        {"Squeeze", squeeze_axes},
        {"Unsqueeze", unsqueeze_axes},
        {"Transpose", permute},
        {"Expand", [](Call& call) { return expand(call.input(), call.input_dims(1)); }},
        {"Concat", concatenate},
        {"Slice", slice_axes},
        {"Split", split},
        {"Tile", tile},
        {"DepthToSpace", depth_to_space},
        {"SpaceToDepth", space_to_depth},
        {"Pad", pad_axes},
        {"CenterCropPad", center_crop_pad},
        {"Trilu", triangle},
    };
}

}  // namespace ortrain
