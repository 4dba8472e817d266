#include "ops/softmax.h"

#include <algorithm>
#include <cmath>

#include "ops/movement.h"
#include "ops/pointwise.h"
#include "ops/reduce.h"
#include "ops/sources.h"

namespace ortrain {
namespace {

Type float_type_of(Value x) {
    if (!is_float(x.dtype())) throw bad_input("a softmax takes floats, not {}", x.dtype());
    return x.type();
}

/// What to subtract before exp() so that nothing overflows: the maximum, unless that is infinite itself.
Value shift_of(Value x, const Axes& axes) {
    const Value highest = reduce_max(x, axes);
    return stop_gradient(where(abs(highest) < HUGE_VAL, highest, 0));
}

/// For a node on fp16 or bf16, the same in float32, whose sums cannot overflow. Else no value.
Value in_float32(const Node& node) {
    const DType dtype = node.input().dtype();
    return size_of(dtype) < 4 ? cast(node.graph->add(node.op, {cast(node.input(), DType::F32)}), dtype)
                              : Value();
}

/// True at each row's class. Floats compare faster, and are exact for any but the largest numbers of classes.
Value is_label(Value logits, Value label, int class_axis) {
    const DType dtype = logits.dim(class_axis).upper_bound() < 1 << 24 ? DType::F32 : DType::I64;
    return equal(cast(positions(logits.graph(), logits.shape(), class_axis), dtype), cast(label, dtype));
}

}  // namespace

Type op::Softmax::infer(Inputs inputs) { return float_type_of(inputs[0]); }

Gradients op::Softmax::gradient(const Node& node, Value dy) const {
    const Value y = node.output();
    return {y * (dy - reduce_sum(dy * y, {axis}))};
}

Value op::Softmax::expand(const Node& node) const {
    if (const Value wide = in_float32(node)) return wide;
    const Value weights = exp(node.input() - shift_of(node.input(), {axis}));
    const Value total = reduce_sum(weights, {axis});
    return weights * (zero_if_all_masked ? where(equal(total, 0), 0, 1 / total) : 1 / total);
}

Type op::LogSoftmax::infer(Inputs inputs) { return float_type_of(inputs[0]); }

Gradients op::LogSoftmax::gradient(const Node& node, Value dy) const {
    return {dy - exp(node.output()) * reduce_sum(dy, {axis})};
}

Value op::LogSoftmax::expand(const Node& node) const {
    if (const Value wide = in_float32(node)) return wide;
    const Value shifted = node.input() - shift_of(node.input(), {axis});
    return shifted - log(reduce_sum(exp(shifted), {axis}));
}

Type op::LogSumExp::infer(Inputs inputs) const {
    Type result = float_type_of(inputs[0]);
    for (const int axis : axes) result.shape[axis] = 1;
    return result;
}

Gradients op::LogSumExp::gradient(const Node& node, Value dy) {
    return {dy * exp(node.input() - node.output())};
}

Value op::LogSumExp::expand(const Node& node) const {
    if (const Value wide = in_float32(node)) return wide;
    const Value shift = shift_of(node.input(), axes);
    return log(reduce_sum(exp(node.input() - shift), axes)) + shift;
}

Type op::CrossEntropy::infer(Inputs inputs) const {
    Type result = float_type_of(inputs[0]);
    result.shape.erase(result.shape.begin() + class_axis);
    const auto may_agree = [](const Dim& a, const Dim& b) { return !provably_differ(a, b); };
    if (!std::ranges::equal(result.shape, inputs[1].shape(), may_agree)) {
        throw bad_input("logits {} with classes on axis {} need labels {}, not {}",
                        format_shape(inputs[0].shape()), class_axis, format_shape(result.shape),
                        format_shape(inputs[1].shape()));
    }
    return result;
}

Gradients op::CrossEntropy::gradient(const Node& node, Value dy) const {
    const Value logits = node.input(0);
    const Value label = unsqueeze(node.input(1), {class_axis});
    const Value probability = exp(logits - log_sum_exp(logits, {class_axis}));
    const Value slope = where(is_label(logits, label, class_axis), probability - 1, probability);
    return {where(label >= 0, slope * unsqueeze(dy, {class_axis}), 0)};
}

/// The label's logit is picked by a sum, which shares its pass with the maximum and reads through any cast.
Value op::CrossEntropy::expand(const Node& node) const {
    const Value logits = node.input(0);
    const Value label = unsqueeze(node.input(1), {class_axis});
    const Value picked = reduce_sum(where(is_label(logits, label, class_axis), logits, 0), {class_axis});
    const Value is_class = label < dim_value(logits.graph(), logits.dim(class_axis));
    const Value loss = where(is_class, log_sum_exp(logits, {class_axis}) - picked, NAN);
    return reshape(where(label >= 0, loss, 0), node.types[0].shape);
}

Value softmax(Value x, int axis, bool zero_if_all_masked) {
    return x.graph().add(op::Softmax{normalize_axis(axis, x.rank()), zero_if_all_masked}, {x});
}

Value log_softmax(Value x, int axis) {
    return x.graph().add(op::LogSoftmax{normalize_axis(axis, x.rank())}, {x});
}

Value log_sum_exp(Value x, Axes axes) {
    if (axes.empty()) return x;
    return x.graph().add(op::LogSumExp{normalize_axes(std::move(axes), x.rank())}, {x});
}

Value cross_entropy(Value logits, Value labels, int class_axis) {
    if (!is_integer(labels.dtype())) throw bad_input("labels must be integers, not {}", labels.dtype());
    const Value wide =
        size_of(logits.dtype()) < 4 && is_float(logits.dtype()) ? cast(logits, DType::F32) : logits;
    const op::CrossEntropy loss{normalize_axis(class_axis, logits.rank())};
    return cast(logits.graph().add(loss, {wide, cast(labels, DType::I64)}), logits.dtype());
}

}  // namespace ortrain
