#include "ops/indexing.h"

#include <algorithm>

#include "ops/movement.h"
#include "ops/pointwise.h"
#include "ops/sources.h"
#include "ops/symbolic.h"

namespace ortrain {
namespace {

Value as_indices(Value indices) {
    if (!is_integer(indices.dtype())) throw bad_input("indices must be integers, not {}", indices.dtype());
    return cast(indices, DType::I64);
}

Shape gathered_shape(Shape table, const Shape& indices, int axis) {
    table.insert(table.erase(table.begin() + axis), indices.begin(), indices.end());
    return table;
}

/// Per-element indices along one axis, as indices into the flattened table.
Value flat_indices(const Shape& table, Value indices, int axis) {
    if (indices.shape().size() != table.size()) {
        throw bad_input("indices {} need the rank of {}", format_shape(indices.shape()), format_shape(table));
    }
    Graph& graph = indices.graph();
    axis = normalize_axis(axis, indices.rank());
    const Value along = wrap_indices(indices, table[axis]);
    Value flat = scalar(graph, DType::I64, 0);
    for (int i = 0; i < indices.rank(); ++i) {
        flat = flat * dim_value(graph, table[i]) + (i == axis ? along : positions(graph, indices.shape(), i));
    }
    // An index past its own axis must stay an error, and not land in the next row.
    const Value inside = (along >= 0) & (along < dim_value(graph, table[axis]));
    return where(inside, flat, dim_value(graph, product(table)));
}

/// What a Scatter's gradient needs to do with the same indices.
struct Targets {
    Value indices;
    int axis = 0;

    Value read(Value table) const { return gather(table, indices, axis); }
    Value write(Combine combine, Value base, Value updates) const {
        return scatter(combine, base, indices, updates, axis);
    }
    Value count(Value in_base, Value in_updates) const {
        return write(Combine::Sum, cast(in_base, DType::I64), cast(in_updates, DType::I64));
    }
};

/// Of several updates to one place, only the last has any effect.
Gradients replace_gradients(const Targets& targets, Value base, Value updates, Value dy) {
    Graph& graph = base.graph();
    const Shape& shape = targets.indices.shape();
    const Value order = reshape(iota(graph, product(shape)), shape);
    const Value nobody = full(graph, {DType::I64, {base.dim(targets.axis)}}, -1);
    const Value last = scatter(Combine::Replace, nobody, targets.indices, order, 0);
    const Value survives = equal(gather(last, targets.indices, 0), order);
    const Axes trailing = axis_range(survives.rank(), updates.rank() - targets.axis);
    return {targets.write(Combine::Replace, dy, zeros_like(updates)),
            {},
            where(unsqueeze(survives, trailing), targets.read(dy), 0)};
}

/// All that tie for a place share its gradient.
Gradients extremum_gradients(const Targets& targets, Value base, Value updates, Value y, Value dy) {
    const DType exact = size_of(y.dtype()) == 2 ? DType::F32 : y.dtype();  // the casts round, as in a Reduce
    const Value base_ties = equal(cast(base, exact), cast(y, exact));
    const Value update_ties = equal(cast(updates, exact), cast(targets.read(y), exact));
    const Value share = dy / cast(targets.count(base_ties, update_ties), dy.dtype());
    return {where(base_ties, share, 0), {}, where(update_ties, targets.read(share), 0)};
}

/// Each factor gets the product of the others, found without dividing by zero.
Gradients product_gradients(const Targets& targets, Value base, Value updates, Value dy) {
    const auto nonzero = [](Value x) { return where(equal(x, 0), 1, x); };
    const Value zeros = targets.count(equal(base, 0), equal(updates, 0));
    const Value scaled = dy * targets.write(Combine::Product, nonzero(base), nonzero(updates));
    const auto of_factor = [&](Value x, Value all_zeros, Value all) {
        return where(equal(all_zeros, cast(equal(x, 0), DType::I64)), all / nonzero(x), 0);
    };
    return {
        of_factor(base, zeros, scaled), {}, of_factor(updates, targets.read(zeros), targets.read(scaled))};
}

}  // namespace

Type op::Gather::infer(Inputs inputs) const {
    return {inputs[0].dtype(), gathered_shape(inputs[0].shape(), inputs[1].shape(), axis)};
}

Value op::Gather::simplify(const Node& node) const {
    const Value table = node.input(0);
    const Dim& extent = table.dim(axis);
    auto indices = known_dims(node.input(1));
    if (!indices) return {};
    for (Dim& index : *indices) {
        if ((index - extent).lower_bound() >= 0 || (index + extent).upper_bound() < 0) {
            throw bad_input("index {} is outside axis {} of {}", index, axis, format_shape(table.shape()));
        }
        index = index + is_less(index, 0) * extent;
    }
    // One known row is a view.
    if (indices->size() == 1) return reshape(slice(table, axis, indices->front(), 1), node.types[0].shape);
    if (!is_concrete(*indices)) return {};

    const Extents strides = row_major_strides(to_extents(node.input(1).shape()));
    return move_known(node, [&](Extents index) {
        const auto first = index.begin() + axis;
        int64_t which = 0;
        for (size_t i = 0; i < strides.size(); ++i) which += first[i] * strides[i];
        index.insert(index.erase(first, first + std::ssize(strides)), (*indices)[which].constant());
        return index;
    });
}

Gradients op::Gather::gradient(const Node& node, Value dy) const {
    return {scatter(Combine::Sum, zeros_like(node.input(0)), node.input(1), dy, axis)};
}

Type op::Scatter::infer(Inputs inputs) const {
    const Type expected{inputs[0].dtype(), gathered_shape(inputs[0].shape(), inputs[1].shape(), axis)};
    const Type& given = inputs[2].type();
    const auto may_agree = [](const Dim& a, const Dim& b) { return !provably_differ(a, b); };
    if (given.dtype != expected.dtype || !std::ranges::equal(given.shape, expected.shape, may_agree)) {
        throw bad_input("the updates must be {}, not {}", expected, given);
    }
    return inputs[0].type();
}

Gradients op::Scatter::gradient(const Node& node, Value dy) const {
    const Targets targets{node.input(1), axis};
    const Value base = node.input(0);
    const Value updates = node.input(2);
    switch (combine) {
        case Combine::Sum: return {dy, {}, targets.read(dy)};
        case Combine::Replace: return replace_gradients(targets, base, updates, dy);
        case Combine::Product: return product_gradients(targets, base, updates, dy);
        default: return extremum_gradients(targets, base, updates, node.output(), dy);
    }
}

Type op::TopK::infer(Inputs inputs) const {
    Shape shape = inputs[0].shape();
    if (k.upper_bound() < 0 || (k - shape[axis]).lower_bound() > 0) {
        throw bad_input("axis {} of {} has no top {}", axis, format_shape(shape), k);
    }
    shape[axis] = k;
    return {DType::I64, shape};
}

Value gather(Value table, Value indices, int axis) {
    return table.graph().add(op::Gather{normalize_axis(axis, table.rank())}, {table, as_indices(indices)});
}

Value scatter(Combine combine, Value base, Value indices, Value updates, int axis) {
    return base.graph().add(op::Scatter{combine, normalize_axis(axis, base.rank())},
                            {base, as_indices(indices), updates});
}

Value top_k_indices(Value x, int axis, Dim k, bool largest) {
    return x.graph().add(op::TopK{normalize_axis(axis, x.rank()), std::move(k), largest}, {x});
}

Value gather_elements(Value table, Value indices, int axis) {
    return gather(flatten(table), flat_indices(table.shape(), indices, axis), 0);
}

Value scatter_elements(Combine combine, Value base, Value indices, Value updates, int axis) {
    const Value flat = scatter(combine, flatten(base), flat_indices(base.shape(), indices, axis), updates, 0);
    return reshape(flat, base.shape());
}

Value wrap_indices(Value indices, const Dim& extent) {
    indices = as_indices(indices);
    return where(indices < 0, indices + dim_value(indices.graph(), extent), indices);
}

}  // namespace ortrain
