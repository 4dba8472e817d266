#include "ops/reduce.h"

#include <cmath>
#include <limits>

#include "ops/movement.h"
#include "ops/pointwise.h"
#include "ops/sources.h"
#include "ops/symbolic.h"

namespace ortrain {
namespace {

/// A float32 counts faster than an integer, but stops at 2^24.
Value count_where(Value condition, const Axes& axes) {
    Dim most = 1;
    for (const int axis : axes) most = most * condition.dim(axis);
    return reduce_sum(cast(condition, most.upper_bound() <= 1 << 24 ? DType::F32 : DType::I64), axes);
}

Value extremum_gradient(Value x, Value extremum, const Axes& axes, Value dy) {
    // A fused kernel may hold an fp16 or bf16 with more bits than were stored, unless a cast rounds it.
    const DType exact = size_of(x.dtype()) == 2 ? DType::F32 : x.dtype();
    const Value ties = equal(cast(x, exact), cast(extremum, exact));
    return where(ties, dy / cast(count_where(ties, axes), dy.dtype()), 0);
}

/// For each element the product of the others, without dividing by zero.
Value product_of_others(Value x, const Axes& axes) {
    const Value is_zero = equal(x, 0);
    const Value nonzero = where(is_zero, 1, x);
    const Value other_zeros = reduce_sum(cast(is_zero, DType::I64), axes) - cast(is_zero, DType::I64);
    return where(equal(other_zeros, 0), reduce(Combine::Product, nonzero, axes) / nonzero, 0);
}

Value sum_from_each_on(Value x, int axis) { return flip(cumulate(Combine::Sum, flip(x, axis), axis), axis); }

/// Before the first zero an element can be divided out. That zero is left out instead, and after it all is
/// flat.
Value running_product_gradient(Value x, Value y, int axis, Value dy) {
    const Value is_zero = equal(x, 0);
    const Value zeros_so_far = cumulate(Combine::Sum, cast(is_zero, DType::I64), axis);
    const Value first_zero = is_zero & equal(zeros_so_far, 1);
    const Value without_it = cumulate(Combine::Product, where(first_zero, 1, x), axis);
    return where(equal(zeros_so_far, 0), sum_from_each_on(dy * y, axis) / where(is_zero, 1, x),
                 where(first_zero, sum_from_each_on(dy * without_it, axis), 0));
}

}  // namespace

Type op::Reduce::infer(Inputs inputs) const {
    Type result = inputs[0].type();
    if (result.dtype == DType::Bool && combine != Combine::Max && combine != Combine::Min) {
        throw bad_input("bools have no sum or product");
    }
    for (const int axis : axes) result.shape[axis] = 1;
    return result;
}

Value op::Reduce::simplify(const Node& node) const {
    const Value x = node.input();
    Axes longer = axes;
    std::erase_if(longer, [&](int axis) { return x.dim(axis) == 1; });
    if (longer.empty()) return x;
    return longer == axes ? reduce_known(node, combine) : reduce(combine, x, longer);
}

Gradients op::Reduce::gradient(const Node& node, Value dy) const {
    const Value x = node.input();
    if (combine == Combine::Sum) return {expand(dy, x.shape())};
    if (combine == Combine::Product) return {dy * product_of_others(x, axes)};
    return {extremum_gradient(x, node.output(), axes, dy)};
}

Gradients op::Cumulate::gradient(const Node& node, Value dy) const {
    if (combine == Combine::Sum) return {sum_from_each_on(dy, axis)};
    return {running_product_gradient(node.input(), node.output(), axis, dy)};
}

Value reduce(Combine combine, Value x, Axes axes) {
    ensure(combine != Combine::Replace, "a reduction must combine");
    return x.graph().add(op::Reduce{combine, normalize_axes(std::move(axes), x.rank())}, {x});
}

Value reduce_sum(Value x, Axes axes) { return reduce(Combine::Sum, x, std::move(axes)); }
Value reduce_max(Value x, Axes axes) { return reduce(Combine::Max, x, std::move(axes)); }
Value reduce_min(Value x, Axes axes) { return reduce(Combine::Min, x, std::move(axes)); }

Value reduce_mean(Value x, Axes axes) {
    // fp16 and bf16 cannot hold the sum of a large tensor, nor even its size.
    if (is_float(x.dtype()) && size_of(x.dtype()) < 4) {
        return cast(reduce_mean(cast(x, DType::F32), std::move(axes)), x.dtype());
    }
    Dim count = 1;
    for (const int axis : axes) count = count * x.dim(axis);
    return reduce_sum(x, std::move(axes)) / dim_value(x.graph(), count, x.dtype());
}

Value sum_all(Value x) { return reshape(reduce_sum(x, axis_range(0, x.rank())), {}); }
Value mean_all(Value x) { return reshape(reduce_mean(x, axis_range(0, x.rank())), {}); }

Value sum_to_shape(Value x, const Shape& shape) {
    const int added = x.rank() - static_cast<int>(shape.size());
    ensure(added >= 0, "a gradient cannot have a lower rank than its value");

    // An axis that only the run can tell about is split into repeats and extent. The repeats may be 1.
    Shape split(x.shape().begin(), x.shape().begin() + added);
    Axes summed = axis_range(0, added);
    for (int axis = added; axis < x.rank(); ++axis) {
        const Dim& extent = shape[axis - added];
        const bool may_be_one = !provably_differ(extent, 1);
        if (x.dim(axis) != extent && may_be_one) {
            summed.push_back(static_cast<int>(split.size()));
            split.push_back(floor_div(x.dim(axis), extent));
            if (extent == 1) continue;
        }
        split.push_back(extent);
    }
    return reshape(reduce_sum(reshape(x, std::move(split)), std::move(summed)), shape);
}

Value cumulate(Combine combine, Value x, int axis) {
    ensure(combine == Combine::Sum || combine == Combine::Product, "only sums and products are cumulated");
    if (x.dtype() == DType::Bool) throw bad_input("bools have no sum or product");
    return x.graph().add(op::Cumulate{combine, normalize_axis(axis, x.rank())}, {x});
}

Value identity_of(Graph& graph, Combine combine, DType dtype) {
    if (combine != Combine::Max && combine != Combine::Min)
        return scalar(graph, dtype, combine == Combine::Sum ? 0 : 1);
    const bool lowest = combine == Combine::Max;
    if (is_float(dtype)) return scalar(graph, dtype, lowest ? -HUGE_VAL : HUGE_VAL);

    const int64_t signed_highest = std::numeric_limits<int64_t>::max() >> (64 - 8 * size_of(dtype));
    const int64_t highest = is_unsigned(dtype) ? -1 : signed_highest;  // all bits set
    Tensor extreme(dtype, {});
    extreme.set_integer(0, lowest ? ~highest : highest);
    return constant(graph, std::move(extreme));
}

}  // namespace ortrain
