#include "transform/composites.h"

#include <algorithm>
#include <cmath>
#include <optional>

#include "ops/attention.h"
#include "ops/ops.h"
#include "transform/fold.h"
#include "transform/pattern.h"

// Each fusion takes the value that would end its pattern, and returns the composite or no value.
namespace ortrain {
namespace {

using pattern::Any;
using pattern::AnyAxes;
using pattern::Number;
using AnySoftmax = pattern::Variable<op::Softmax>;

// ---- Norms ----

/// RMS norm, which is layer norm where it is given a deviation from the mean.
Value spelled_out_norm(Value y) {
    Any x;
    AnyAxes axes;
    Number epsilon;
    const auto rms = sqrt(reduce_mean(square(x), axes) + epsilon);
    if (!match(y, x / rms) && !match(y, x * (1 / rms))) return {};

    Any input;
    const bool is_centered = match(*x, input - reduce_mean(input, axes));
    return is_centered ? normalize(*input, *axes, *epsilon) : rms_normalize(*x, *axes, *epsilon);
}

/// PyTorch exports a group norm as an instance norm of [batch, groups, all the rest]. With the channels and
/// the pixels left apart, a channels-last image needs no copy.
Value flattened_group_norm(Value y) {
    Any normalized;
    Number scale;
    Number bias;
    Any x;
    if (!match(y, reshape(normalized * scale + bias)) ||
        !match(*normalized, pattern::any<op::Normalize>(reshape(x))))
        return {};
    op::Normalize norm = *made_by<op::Normalize>(*normalized);
    if (y.rank() < 3 || x->shape() != y.shape() || normalized->rank() != 3 || norm.axes != Axes{2}) return {};
    const Dim& groups = normalized->dim(1);
    if (normalized->dim(0) != y.dim(0) || groups.lower_bound() < 1) return {};
    const Dim members = floor_div(y.dim(1), groups);
    if (groups * members != y.dim(1)) return {};

    Shape grouped = y.shape();
    grouped[1] = members;
    grouped.insert(grouped.begin() + 1, groups);
    norm.axes = axis_range(2, y.rank() + 1);
    return reshape(y.graph().add(norm, {reshape(*x, grouped)}), y.shape()) * *scale + *bias;
}

// ---- Softmax ----

/// As JAX and older converters write it, with or without the maximum taken off first.
Value spelled_out_softmax(Value y) {
    Any x;
    AnyAxes axes;
    if (!match(y, exp(x) / reduce_sum(exp(x), axes)) || axes->size() != 1) return {};

    Any logits;
    const bool is_shifted = match(*x, logits - reduce_max(logits, axes));
    return softmax(is_shifted ? *logits : *x, axes->front());
}

/// As written, these logarithms are infinite once the probability underflows.
Value log_of_probability(Value y) {
    Any x;
    AnySoftmax op;
    if (match(y, log(sigmoid(x)))) return -softplus(-*x);
    if (match(y, log(1 - sigmoid(x)))) return expand(-softplus(*x), y.shape());
    if (match(y, log(softmax(x, op))) && !op->zero_if_all_masked) return log_softmax(*x, op->axis);
    return {};
}

/// As written, its gradient is NaN for a fully masked row.
Value masked_softmax(Value y) {
    Any x;
    AnySoftmax op;
    if (!match(y, where(is_nan(softmax(x, op)), 0, softmax(x, op)))) return {};
    return expand(softmax(*x, op->axis, true), y.shape());
}

// ---- Attention ----

/// The value without the numbers that it is multiplied or divided by, which go into `scale`.
Value unscaled(Value y, double& scale) {
    Any x;
    Number number;
    if (match(y, x * number)) return unscaled(*x, scale *= *number);
    if (match(y, x / number)) return unscaled(*x, scale /= *number);
    return y;
}

/// scale * matmul(q, k_transposed) + bias
struct Scores {
    Value dots;  ///< the matmul
    double scale = 1;
    Value bias;

    Scores with_bias(Value other) const { return {dots, scale, other}; }
};

/// Goes through at most `depth` masks, each added or selected.
std::optional<Scores> as_scores(Value y, int depth = 3) {
    Scores plain{.bias = scalar(y.graph(), y.dtype(), 0)};
    plain.dots = unscaled(y, plain.scale);
    if (made_by<op::MatMul>(plain.dots)) return plain;
    if (depth == 0) return std::nullopt;

    Any a;
    Any b;
    Any condition;
    if (match(y, a + b)) {
        if (const auto inner = as_scores(*a, depth - 1)) return inner->with_bias(inner->bias + *b);
        if (const auto inner = as_scores(*b, depth - 1)) return inner->with_bias(inner->bias + *a);
    } else if (match(y, where(condition, -HUGE_VAL, a))) {
        if (const auto inner = as_scores(*a, depth - 1))
            return inner->with_bias(where(*condition, y.node().input(1), inner->bias));
    } else if (match(y, where(condition, a, -HUGE_VAL))) {
        if (const auto inner = as_scores(*a, depth - 1))
            return inner->with_bias(where(*condition, inner->bias, y.node().input(2)));
    }
    return std::nullopt;
}

/// For keys or values that repeat each head for a group of queries: [..., heads, group, length, width], as a
/// broadcast. Otherwise no value.
Value grouped_heads(Value x) {
    if (!made_by<op::Reshape>(x) || !made_by<op::Expand>(x.node().input())) return {};
    const Value grouped = x.node().input();
    const int rank = x.rank();
    return rank >= 3 && grouped.rank() == rank + 1 && flatten(grouped, rank - 3, rank - 1) == x ? grouped
                                                                                                : Value();
}

/// Grouped heads get an axis of their own, so that the repeats are strides and never stored.
Value attention_of(Value q, Value k, Value v, Value bias, const op::Attention& op) {
    const Value keys = grouped_heads(k);
    const Value values = grouped_heads(v);
    if (!keys || !values || keys.dim(-3) != values.dim(-3) || q.rank() < 3 || q.dim(-3) != k.dim(-3) ||
        v.dim(-3) != k.dim(-3))
        return fused_attention(q, k, v, bias, op);
    const auto in_groups = [&](Value x) {
        if (x.rank() < 3) return x;
        Shape shape = x.shape();
        const bool has_heads = x.dim(-3) != 1;
        shape.end()[-3] = has_heads ? keys.dim(-3) : 1;
        shape.insert(shape.end() - 3, has_heads ? keys.dim(-4) : 1);
        return reshape(x, shape);
    };
    const Value y = fused_attention(in_groups(q), keys, values, in_groups(bias), op);
    return flatten(y, y.rank() - 4, y.rank() - 2);
}

/// Only on concrete shapes. Symbolic ones are for export, which would expand it again.
Value attention(Value y) {
    Any logits;
    Any v;
    AnySoftmax op;
    if (!match(y, matmul(softmax(logits, op), v)) || op->axis != logits->rank() - 1) return {};
    auto scores = as_scores(*logits);
    if (!scores || scores->dots.shape() != logits->shape()) return {};

    double& scale = scores->scale;
    const Value q = unscaled(scores->dots.node().input(0), scale);
    const Value k = unscaled(matrix_transpose(unscaled(scores->dots.node().input(1), scale)), scale);
    const auto is_sized = [](Value x) { return is_concrete(x.shape()) && product(x.shape()) != 0; };
    if (!std::ranges::all_of(Values{q, k, *v}, is_sized)) return {};
    return attention_of(q, k, *v, scores->bias, {scale, op->zero_if_all_masked});
}

/// Where the reshapes only merge the batch axes and split them again. Strides could not follow that, so
/// attention's keys would be copied.
Value batched_transpose(Value y) {
    Any x;
    if (!match(y, reshape(matrix_transpose(reshape(x)))) || x->rank() < 2 || y.rank() < 2) return {};
    const Value transposed = y.node().input();
    if (x->dim(-2) != transposed.dim(-1) || x->dim(-1) != transposed.dim(-2)) return {};
    if (y.dim(-1) != transposed.dim(-1) || y.dim(-2) != transposed.dim(-2))
        return reshape(matrix_transpose(*x), y.shape());
    return matrix_transpose(reshape(*x, matrix_transpose(y).shape()));
}

}  // namespace

Value recognize_attention(Value y) { return attention(y); }

Values recognize_composites(Inputs values) {
    // Exporters compute scales from shapes, and a pattern needs them as numbers.
    return rewrite(fold_constants(values), [](const Node& node) {
        for (const auto fusion : {spelled_out_norm, flattened_group_norm, spelled_out_softmax,
                                  log_of_probability, masked_softmax, attention, batched_transpose}) {
            if (const Value found = fusion(node.output())) return Values{found};
        }
        return Values{};
    });
}

}  // namespace ortrain
