// Operators that address elements by index.

#include "onnx/operators/formulas.h"
#include "onnx/operators/table.h"
#include "ops/ops.h"

namespace ortrain {
namespace {

template <Value (*function)(Value, Value, int)>
Value gather_along_axis(Call& call) {
    return function(call.input(0), call.input(1), call.axis(call.input().rank(), 0));
}

Combine reduction_of(Call& call) {
    const std::string_view name = call.choice("reduction", {"none", "add", "mul", "max", "min"});
    if (name == "none") return Combine::Replace;
    if (name == "add") return Combine::Sum;
    if (name == "mul") return Combine::Product;
    return name == "max" ? Combine::Max : Combine::Min;
}

Value scatter_along_axis(Call& call) {
    const Value x = call.input();
    return scatter_elements(reduction_of(call), x, call.input(1), call.input(2), call.axis(x.rank(), 0));
}

/// A tensor with the axes that index tuples address merged into one, and the tuples as indices into that.
struct Rows {
    Value table;
    Value indices;
};

/// The first `batch_axes` of the tensor and of the tuples go together.
Rows rows_at(Value x, Value tuples, int64_t batch_axes) {
    const int64_t length = fixed_size(tuples.dim(-1), "the length of an index");
    require(batch_axes >= 0 && batch_axes < tuples.rank() && length <= x.rank() - batch_axes,
            "the indices address more axes than there are");
    const Shape shape(tuples.shape().begin(), tuples.shape().end() - 1);
    Graph& graph = x.graph();
    Value row = scalar(graph, DType::I64, 0);
    Value inside = scalar(graph, DType::Bool, 1);
    for (int axis = 0; axis < batch_axes; ++axis) {
        row = row * dim_value(graph, x.dim(axis)) + positions(graph, shape, axis);
    }
    for (int axis = batch_axes; axis < batch_axes + length; ++axis) {
        const Value extent = dim_value(graph, x.dim(axis));
        const Value index = wrap_indices(element_at(tuples, -1, axis - batch_axes), x.dim(axis));
        row = row * extent + index;
        inside = inside & (index >= 0) & (index < extent);
    }
    // An index past its own axis must stay out of range, and not land in a neighbour's row.
    const Value table = flatten(x, 0, batch_axes + length);
    return {table, expand(where(inside, row, dim_value(graph, table.dim(0))), shape)};
}

Value gather_nd(Call& call) {
    const Rows rows = rows_at(call.input(0), call.input(1), call.integer("batch_dims", 0));
    return gather(rows.table, rows.indices, 0);
}

Value scatter_nd(Call& call) {
    const Rows rows = rows_at(call.input(0), call.input(1), 0);
    return reshape(scatter(reduction_of(call), rows.table, rows.indices, call.input(2), 0),
                   call.input().shape());
}

/// Writes each example's update into its cache, from a position of its own along the sequence axis.
Value tensor_scatter(Call& call) {
    const Value cache = call.input(0);
    const Value update = call.input_of_rank(1, cache.rank());
    const int axis = call.axis(cache.rank(), -2);
    require(axis != 0, "the sequence axis cannot be the batch axis");
    Value at = positions(call.graph(), update.shape(), axis);
    if (call.has_input(2)) at = at + unsqueeze(call.input_of_rank(2, 1), axis_range(1, cache.rank()));
    if (call.choice("mode", {"linear", "circular"}) == "circular") {
        at = pointwise(ScalarOp::Rem, {at, dim_value(call.graph(), cache.dim(axis))});
    }
    return scatter_elements(Combine::Replace, cache, expand(at, update.shape()), update, axis);
}

/// In the flattened tensor.
Tensor nonzero_places(const Tensor& tensor) {
    std::vector<int64_t> places;
    for (int64_t i = 0; i < tensor.size(); ++i) {
        if (tensor.number(i) != 0) places.push_back(i);
    }
    return Tensor::of({std::ssize(places)}, places);
}

/// The same of a mask that only the run may know.
Value nonzero_places(Call& call, Value mask) {
    if (uniform_number(mask).value_or(0) != 0) return iota(call.graph(), product(mask.shape()));
    if (const auto known = as_tensor(mask, call.options().evaluate))
        return constant(call.graph(), nonzero_places(*known));
    return call.surroundings().select(flatten(cast(mask, DType::Bool)));
}

Value compress(Call& call) {
    const Value x = call.has("axis") ? call.input() : flatten(call.input());
    const int axis = call.axis(x.rank(), 0);
    const Value kept = nonzero_places(call, call.input(1));
    if (const auto* known = made_by<op::Constant>(kept); known && known->value.size() > 0) {
        require(known->value.integer(known->value.size() - 1) < x.dim(axis).upper_bound(),
                "the condition is longer than the axis");
    }
    return gather(x, kept, axis);
}

/// Old exporters spell a range as NonZero of ones.
Value nonzero(Call& call) {
    const Value x = call.input().rank() == 0 ? flatten(call.input()) : call.input();
    Graph& graph = call.graph();
    Value places = nonzero_places(call, x);
    Values coordinates(x.rank());
    for (int axis = x.rank() - 1; axis > 0; --axis) {
        const Value extent = dim_value(graph, x.dim(axis));
        coordinates[axis] = pointwise(ScalarOp::Rem, {places, extent});
        places = places / extent;
    }
    coordinates[0] = places;
    return stack(coordinates, 0);
}

Value reverse_sequence(Call& call) {
    const int64_t batch_axis = call.integer("batch_axis", 1);
    const int64_t time_axis = call.integer("time_axis", 0);
    require((batch_axis == 0 && time_axis == 1) || (batch_axis == 1 && time_axis == 0),
            "the batch and time axes must be the first two");
    const Value x = swap_axes(call.input(), 0, static_cast<int>(batch_axis));
    const Value lengths = unsqueeze(call.input_of_rank(1, 1), {1});
    const Value time = iota(call.graph(), x.dim(1));
    const Rows rows = rows_at(x, unsqueeze(where(time < lengths, lengths - 1 - time, time), {2}), 1);
    return swap_axes(gather(rows.table, rows.indices, 0), 0, static_cast<int>(batch_axis));
}

Value one_hot(Call& call) {
    const Value depth_input = call.input(1);
    const Dim depth = is_float(depth_input.dtype()) && uniform_number(depth_input)
                          ? call.input_tensor(1).integer()
                          : call.input_dim(1);
    const int axis = call.axis(call.input().rank() + 1, -1);
    const Value hot = unsqueeze(wrap_indices(cast(call.input(), DType::I64), depth), {axis});
    Shape shape = hot.shape();
    shape[axis] = depth;
    const Values off_and_on = split_into(call.input_of_rank(2, 1), 0, {1, 1});
    return where(equal(hot, positions(call.graph(), shape, axis)), off_and_on[1], off_and_on[0]);
}

Values top_k(Call& call) {
    call.ignore("sorted");  // any order will do where it is 0
    const Value x = call.input();
    const int axis = call.axis(x.rank(), -1);
    const Dim k = call.opset() < 10 ? call.integer("k") : call.input_dim(1);
    const Value indices = top_k_indices(x, axis, k, call.flag("largest", true));
    return {gather_elements(x, indices, axis), indices};
}

template <bool largest>
Value arg_extreme(Call& call) {
    const Value x = call.input();
    const int axis = call.axis(x.rank(), 0);
    const Value index = call.flag("select_last_index") ? dim_value(call.graph(), x.dim(axis) - 1) -
                                                             top_k_indices(flip(x, axis), axis, 1, largest)
                                                       : top_k_indices(x, axis, 1, largest);
    return call.flag("keepdims", true) ? index : squeeze(index, {axis});
}

}  // namespace

OperatorTable indexing_operators() {
    return {
        {"Gather", gather_along_axis<gather>},
        {"GatherElements", gather_along_axis<gather_elements>},
        {"GatherND", gather_nd},
        {"Scatter", scatter_along_axis},
        {"ScatterElements", scatter_along_axis},
        {"ScatterND", scatter_nd},
        {"TensorScatter", tensor_scatter},
        {"Compress", compress},
        {"ReverseSequence", reverse_sequence},
        {"TopK", top_k},
        {"OneHot", one_hot, Differentiable::No},
        {"NonZero", nonzero, Differentiable::No},
        {"ArgMax", arg_extreme<true>, Differentiable::No},
        {"ArgMin", arg_extreme<false>, Differentiable::No},
    };
}

}  // namespace ortrain
