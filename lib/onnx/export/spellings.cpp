#include "onnx/export/spellings.h"

#include <limits>

#include "base/joined.h"
#include "onnx/scalar_ops.h"
#include "ops/ops.h"
#include "ops/sliding.h"

namespace ortrain::exporting {
namespace {

using namespace ort_kernels;

/// The nearest type that has a kernel. Where none holds every value, float32 has to do.
DType carrier_of(DType dtype, Kernels kernels) {
    if (kernels & only(dtype)) return dtype;
    if (is_float(dtype)) return DType::F32;
    if (kernels & only(DType::I64)) return size_of(dtype) < 4 ? DType::I32 : DType::I64;
    return DType::F64;
}

/// One node on its way into ONNX.
class Call {
public:
    Call(const Node& spelled, const Names& inputs, Writer& writer, Sizes& spelled_sizes)
        : node(spelled), out(writer), sizes(spelled_sizes), inputs_(inputs) {}

    const Name& input(int index = 0) const { return inputs_[index]; }

    /// The input, cast to a type that has a kernel. The result is then cast back.
    Name operand(int index, Kernels kernels) {
        const DType own = node.input(index).dtype();
        const DType carrier = carrier_of(own, kernels);
        if (carrier == own) return input(index);
        result_is_carried_ = own == node.output().dtype();
        return cast(input(index), carrier);
    }

    Name cast(const Name& x, DType dtype) { return out.add("Cast", {x}, {{"to", to_onnx_type(dtype)}}); }
    Name finish(const Name& result) {
        return result_is_carried_ ? cast(result, node.output().dtype()) : result;
    }

    const Node& node;
    Writer& out;
    Sizes& sizes;

private:
    const Names& inputs_;
    bool result_is_carried_ = false;
};

Extents as_integers(const Axes& axes) { return {axes.begin(), axes.end()}; }

// Sources.

Name write(const op::Constant& op, Call& call) {
    // A small one is shared by all who need its value, and belongs to none of them.
    if (op.value.size() <= most_known_elements) return call.out.constant(op.value);
    return call.out.constant(op.value, call.out.place().prefix);
}

Name write(const op::Dims& op, Call& call) {
    Name dims = op.shape.empty() ? call.sizes.scalar(op.elements[0]) : call.sizes.vector(op.elements);
    if (op.shape.size() > 1) dims = call.out.add("Reshape", {dims, call.out.integers(op.shape)});
    return op.dtype == DType::I64 ? dims : call.cast(dims, op.dtype);
}

Name write(const op::Iota& op, Call& call) {
    return call.out.add("Range", {call.sizes.scalar(0), call.sizes.scalar(op.count), call.sizes.scalar(1)});
}

// onnxruntime's generator is linear, so that seeds in a row would give related masks.
Name write(const op::Random& op, Call& call) {
    constexpr uint32_t golden_ratio = 0x9e3779b9;
    uint32_t mixed = (op.stream + 1) * golden_ratio;
    mixed = (mixed ^ (mixed >> 15)) * golden_ratio;
    const double seed = mixed >> 8;  // as many bits as a float holds
    const Name like = call.out.add("ConstantOfShape", {call.sizes.vector(op.shape)});
    return call.out.add("RandomUniformLike", {like}, {{"seed", seed}});
}

// Arithmetic.

Name write(const op::Pointwise& op, Call& call) {
    using enum ScalarOp;
    if (op.function == Cast) return call.cast(call.input(), op.cast_to);
    Names operands;
    for (int i = 0; i < arity(op.function); ++i) {
        const bool is_condition = op.function == Where && i == 0;
        operands.push_back(is_condition ? call.input(i) : call.operand(i, onnx_form(op.function).kernels));
    }
    if (op.function == Rem) return call.out.add("Mod", operands, {{"fmod", 1}});
    if (info_of(op.function).types == ScalarTypes::Bits && call.node.output().dtype() != DType::Bool) {
        call.out.need_opset(18);
        return call.out.add(fmt::format("Bitwise{}", op.function), operands);
    }
    return call.out.add(format_as(op.function), operands);
}

Name write(const op::MatMul&, Call& call) {
    return call.out.add("MatMul", {call.operand(0, numbers), call.operand(1, numbers)});
}

Name write(const op::Reduce& op, Call& call) {
    static const std::map<Combine, std::string_view> op_types{{Combine::Sum, "ReduceSum"},
                                                              {Combine::Product, "ReduceProd"},
                                                              {Combine::Max, "ReduceMax"},
                                                              {Combine::Min, "ReduceMin"}};
    const Name x = call.operand(0, numbers);
    if (op.combine == Combine::Sum || call.out.opset() >= 18) {
        return call.out.add(op_types.at(op.combine), {x, call.out.integers(as_integers(op.axes))});
    }
    return call.out.add(op_types.at(op.combine), {x}, {{"axes", as_integers(op.axes)}});
}

Name write(const op::Cumulate& op, Call& call) {
    return call.out.add("CumSum", {call.operand(0, numbers), call.sizes.scalar(op.axis)});
}

Name write(const op::Softmax& op, Call& call) {
    Name y = call.out.add("Softmax", {call.operand(0, floats)}, {{"axis", op.axis}});
    if (!op.zero_if_all_masked) return y;
    const Name zero = call.out.constant(Tensor::scalar(carrier_of(call.node.output().dtype(), floats), 0));
    return call.out.add("Where", {call.out.add("IsNaN", {y}), zero, y});
}

Name write(const op::LogSoftmax& op, Call& call) {
    return call.out.add("LogSoftmax", {call.operand(0, floats)}, {{"axis", op.axis}});
}

// Movement.

bool may_be_empty(const Shape& shape) {
    return std::ranges::any_of(shape, [](const Dim& dim) { return dim.lower_bound() < 1; });
}

/// `to` as constants, with 0 for an extent that stays and -1 for the rest, where these say exactly the same.
Shape shorthand(const Shape& from, const Shape& to) {
    Shape brief = to;
    bool rest_is_taken = false;
    for (size_t axis = 0; axis < to.size(); ++axis) {
        if (to[axis].is_constant()) continue;
        if (axis < from.size() && from[axis] == to[axis]) {
            brief[axis] = 0;
            continue;
        }
        Shape others = to;
        others[axis] = 1;
        if (rest_is_taken || floor_div(product(from), product(others)) != to[axis]) return to;
        brief[axis] = -1;
        rest_is_taken = true;
    }
    return brief;
}

Name reshaped(Call& call, const Name& x, const Shape& from, const Shape& to) {
    if (from == to) return x;
    if (!may_be_empty(to)) return call.out.add("Reshape", {x, call.sizes.vector(shorthand(from, to))});
    call.out.need_opset(14);
    return call.out.add("Reshape", {x, call.sizes.vector(to)}, {{"allowzero", 1}});
}

/// `to` has at least the axes of `from`.
Name expanded(Call& call, const Name& x, const Shape& from, Shape to) {
    if (from == to) return x;
    const size_t added = to.size() - from.size();
    for (size_t axis = 0; axis < from.size(); ++axis) {
        if (from[axis] == to[added + axis]) to[added + axis] = 1;
    }
    return call.out.add("Expand", {x, call.sizes.vector(to)});
}

/// Cuts the ends off by padding with negative amounts. Slice would clamp its bounds, and a reader that cannot
/// prove them in range would lose the result's shape.
Name cropped(Call& call, const Name& x, const Shape& from, const Shape& starts, const Shape& to) {
    Shape before;
    Shape after;
    for (size_t axis = 0; axis < from.size(); ++axis) {
        before.push_back(-starts[axis]);
        after.push_back(starts[axis] + to[axis] - from[axis]);
    }
    return call.out.add("Pad", {x, call.sizes.vector(joined(before, after))});
}

Name write(const op::Reshape&, Call& call) {
    return reshaped(call, call.input(), call.node.input().shape(), call.node.output().shape());
}

Name write(const op::Transpose& op, Call& call) {
    return call.out.add("Transpose", {call.input()}, {{"perm", as_integers(op.axes)}});
}

Name write(const op::Expand&, Call& call) {
    return expanded(call, call.operand(0, ~only(DType::BF16)), call.node.input().shape(),
                    call.node.output().shape());
}

Name write(const op::Slice& op, Call& call) {
    constexpr int64_t beyond_any_axis = std::numeric_limits<int64_t>::max();
    const Shape& shape = call.node.input().shape();
    const Dim& extent = shape[op.axis];
    Dim start = op.start;
    Dim end = op.start + op.count * op.step;
    if (op.step < 0) {
        // Counted from the end of the axis, since -1 would not mean "before the first".
        start = start - extent;
        end = end.upper_bound() < 0 ? -beyond_any_axis : end - extent;
    } else if ((end - extent).lower_bound() >= 0) {
        end = beyond_any_axis;
    } else if (op.step == 1 && (extent - end).lower_bound() < 0) {
        Shape starts(shape.size(), 0);
        starts[op.axis] = start;
        return cropped(call, call.operand(0, numbers), shape, starts, call.node.output().shape());
    }
    return call.out.add("Slice", {call.input(), call.sizes.vector({start}), call.sizes.vector({end}),
                                  call.out.integers({op.axis}), call.out.integers({op.step})});
}

Name write(const op::Concat& op, Call& call) {
    Names parts;
    for (int i = 0; i < std::ssize(call.node.inputs); ++i) parts.push_back(call.input(i));
    return call.out.add("Concat", parts, {{"axis", op.axis}});
}

Name write(const op::Pad& op, Call& call) {
    const Tensor fill = Tensor::scalar(carrier_of(call.node.output().dtype(), numbers), op.fill);
    return call.out.add("Pad", {call.operand(0, numbers), call.sizes.vector(joined(op.before, op.after)),
                                call.out.constant(fill)});
}

// Indexing.

Name write(const op::Gather& op, Call& call) {
    return call.out.add("Gather", {call.input(0), call.input(1)}, {{"axis", op.axis}});
}

// ScatterND would need fewer indices, but onnxruntime runs it on threads that race where an index repeats.
Name write(const op::Scatter& op, Call& call) {
    static const std::map<Combine, std::pair<std::string, int>> reductions{{Combine::Sum, {"add", 16}},
                                                                           {Combine::Product, {"mul", 16}},
                                                                           {Combine::Max, {"max", 18}},
                                                                           {Combine::Min, {"min", 18}}};
    Attributes attributes{{"axis", op.axis}};
    if (op.combine != Combine::Replace) {
        const auto& [reduction, since] = reductions.at(op.combine);
        attributes["reduction"] = reduction;
        call.out.need_opset(since);
    }
    const Shape& index_shape = call.node.input(1).shape();
    Shape rows = call.node.output().shape();
    Shape column(rows.size(), 1);
    rows[op.axis] = column[op.axis] = product(index_shape);
    const Name indices = expanded(call, reshaped(call, call.input(1), index_shape, column), column, rows);
    const Name updates = reshaped(call, call.operand(2, numbers), call.node.input(2).shape(), rows);
    return call.out.add("ScatterElements", {call.operand(0, numbers), indices, updates}, attributes);
}

Name write(const op::TopK& op, Call& call) {
    return call.out.add("TopK", {call.operand(0, numbers), call.sizes.vector({op.k})},
                        {{"axis", op.axis}, {"largest", op.largest ? 1 : 0}}, 2)[1];
}

// Windows.

Attributes window_attributes(const Window& window) {
    Attributes attributes{{"strides", window.strides},
                          {"pads", joined(window.pads_before, window.pads_after)}};
    if (std::ranges::min(window.size) > 0) attributes["kernel_shape"] = window.size;
    if (std::ranges::max(window.dilations) > 1) attributes["dilations"] = window.dilations;
    return attributes;
}

Name write(const op::Conv& op, Call& call) {
    Attributes attributes = window_attributes(op.window);
    attributes["group"] = op.groups;
    return call.out.add("Conv", {call.operand(0, float32), call.operand(1, float32)}, attributes);
}

// What the stride left unread at the far edge is output_padding. An attribute cannot be symbolic, so then ask
// for the most that it can be, and crop.
Name write(const op::ConvGradInput& op, Call& call) {
    const Window& window = op.window;
    const Shape positions = spatial_shape(call.node.input(0));
    const Shape size = spatial_shape(call.node.input(1));
    const Shape& wanted = call.node.output().shape();
    Shape given = wanted;
    Extents output_padding;
    for (int i = 0; i < window.rank(); ++i) {
        const Dim covered = (positions[i] - 1) * window.strides[i] + (size[i] - 1) * window.dilations[i] + 1 -
                            window.pads_before[i] - window.pads_after[i];
        const Dim unread = op.spatial[i] - covered;
        output_padding.push_back(unread.is_constant() ? unread.constant() : window.strides[i] - 1);
        given[2 + i] = covered + output_padding.back();
    }
    Attributes attributes = window_attributes(window);
    attributes["group"] = op.groups;
    attributes["output_padding"] = output_padding;
    const Name dx =
        call.out.add("ConvTranspose", {call.operand(0, float32), call.operand(1, float32)}, attributes);
    return given == wanted ? dx : cropped(call, dx, given, Shape(given.size(), 0), wanted);
}

Name write(const op::MaxPool& op, Call& call) {
    return call.out.add("MaxPool", {call.operand(0, floats)}, window_attributes(op.window));
}

Name write(const op::MaxPoolIndices& op, Call& call) {
    return call.out.add("MaxPool", {call.operand(0, floats)}, window_attributes(op.window), 2)[1];
}

Name write(const op::AveragePool& op, Call& call) {
    Attributes attributes = window_attributes(op.window);
    attributes["count_include_pad"] = 1;
    return call.out.add("AveragePool", {call.operand(0, float32)}, attributes);
}

using Spellings = std::unordered_map<std::type_index, Name (*)(Call&)>;

template <Operator... Ops>
Spellings spellings_of() {
    return {{typeid(Ops), [](Call& call) { return write(*call.node.as<Ops>(), call); }}...};
}

const Spellings& spellings() {
    using namespace op;
    static const Spellings table =
        spellings_of<Constant, Dims, Iota, Random, Pointwise, MatMul, Reduce, Cumulate, Softmax, LogSoftmax,
                     Reshape, Transpose, Expand, Slice, Concat, Pad, Gather, Scatter, TopK, Conv,
                     ConvGradInput, MaxPool, MaxPoolIndices, AveragePool>();
    return table;
}

}  // namespace

bool has_spelling(const Node& node) { return spellings().contains(node.op.kind()); }

Name spell(const Node& node, const Names& inputs, Writer& writer, Sizes& sizes) {
    if (!has_spelling(node)) bug(fmt::format("{} has no spelling in ONNX", node.op.name()));
    Call call(node, inputs, writer, sizes);
    return call.finish(spellings().at(node.op.kind())(call));
}

}  // namespace ortrain::exporting
