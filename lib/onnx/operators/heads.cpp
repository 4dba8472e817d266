#include "onnx/operators/heads.h"

#include "onnx/operators/formulas.h"
#include "ops/ops.h"

namespace ortrain {
namespace {

Value softmax_beside(Value scores, Value sink) {
    Shape column = scores.shape();
    column.back() = 1;
    const Value all = concat({scores, expand(cast(sink, scores.dtype()), column)}, -1);
    return slice(softmax(all, -1), -1, 0, scores.dim(-1));
}

}  // namespace

Value split_heads(Value x, int64_t heads) {
    require(x.rank() == 3 && heads > 0 && !provably_differ(floor_mod(x.dim(2), heads), 0),
            "{} does not split into {} heads", x.type(), heads);
    return swap_axes(reshape(x, {x.dim(0), x.dim(1), heads, floor_div(x.dim(2), heads)}), 1, 2);
}

Value merge_heads(Value x) { return flatten(swap_axes(x, 1, 2), 2, 4); }

Value share_heads(Value x, const Dim& heads) {
    require(!provably_differ(floor_mod(heads, x.dim(1)), 0), "{} heads of queries cannot share {} of keys",
            heads, x.dim(1));
    Shape shape = x.shape();
    shape[1] = heads;
    return reshape(repeat_each(x, 1, floor_div(heads, x.dim(1))), shape);
}

Value after_past(Value past, Value x) { return past ? concat({past, x}, 2) : x; }

Value score_scale(Call& call, Value query) {
    const double given = call.number("scale", 0);
    const Dim& features = query.dim(-1);
    if (given == 0 && !features.is_constant())
        return 1 / sqrt(dim_value(call.graph(), features, query.dtype()));
    return scalar(call.graph(), query.dtype(), given != 0 ? given : 1 / std::sqrt(features.constant()));
}

Value soft_cap(Value scores, double cap) { return cap > 0 ? cap * tanh(scores / cap) : scores; }

Value Attention::query_positions() const { return unsqueeze(iota(query.graph(), query.dim(2)), {1}); }
Value Attention::key_positions() const { return iota(key.graph(), key.dim(2)); }

void Attention::add_to_mask(Value term) {
    require(term.rank() <= 4, "the mask {} has more axes than the scores", term.type());
    mask = mask ? mask + cast(term, query.dtype()) : cast(term, query.dtype());
}

void Attention::allow(Value condition, double penalty) {
    add_to_mask(where(condition, 0, scalar(query.graph(), query.dtype(), penalty)));
}

void Attention::make_causal(const Dim& past) {
    allow(key_positions() <= query_positions() + dim_value(query.graph(), past));
}

Attended attend(const Attention& attention) {
    const Value query = attention.query;
    const Value key = share_heads(attention.key, query.dim(1));
    const Value value = share_heads(attention.value, query.dim(1));
    const Value scores = attention.scale * matmul(query, matrix_transpose(key));
    const DType wide = attention.softmax_dtype.value_or(query.dtype());
    const Value edited = attention.edit_scores(cast(scores, wide));
    const Value masked = attention.mask ? edited + cast(attention.mask, wide) : edited;
    const Value shares = attention.sink ? softmax_beside(masked, attention.sink)
                                        : softmax(masked, -1, /*zero_if_all_masked=*/masked != scores);
    const Value weights = cast(attention.edit_weights(shares), query.dtype());
    return {scores, cast(edited, query.dtype()), cast(masked, query.dtype()), weights,
            matmul(weights, cast(value, query.dtype()))};
}

Value rotate(Value x, Value cosines, Value sines, bool neighbours) {
    require(cosines.rank() == 3 && may_be_equal(cosines.shape(), sines.shape()),
            "the cosines {} and the sines {} must be [batch, tokens, pairs]", cosines.type(), sines.type());
    const Dim& pairs = cosines.dim(2);
    const int64_t step = neighbours ? 2 : 1;
    const Value a = slice(x, 3, 0, pairs, step);
    const Value b = slice(x, 3, neighbours ? 1 : pairs, pairs, step);
    const Value c = unsqueeze(cosines, {1});
    const Value s = unsqueeze(sines, {1});
    const Values rotated_pairs{a * c - b * s, a * s + b * c};
    const Value front = neighbours ? flatten(stack(rotated_pairs, 4), 3, 5) : concat(rotated_pairs, 3);
    return concat({front, slice(x, 3, pairs * 2, x.dim(3) - pairs * 2)}, 3);
}

}  // namespace ortrain
