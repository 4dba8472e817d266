// onnxruntime's own attention operators, as its optimizer and its model builders write them.

#include "base/sizes.h"
#include "onnx/operators/formulas.h"
#include "onnx/operators/heads.h"
#include "onnx/operators/table.h"
#include "ops/ops.h"

namespace ortrain {
namespace {

void refuse_flag(Call& call, std::string_view name) {
    if (call.flag(name))
        throw unsupported("ortrain does not implement '{}'; export the model without it", name);
}

void refuse_input(Call& call, int index, std::string_view what) {
    if (call.has_input(index))
        throw unsupported("ortrain does not implement {}; export the model without it", what);
}

/// A number for each example, against the scores.
Value per_example(Value x) { return unsqueeze(cast(flatten(x), DType::I64), {1, 2, 3}); }

/// Which keys count. The mask has a flag for each, or says where each example's keys end, and then perhaps
/// where they start.
Value unpadded_keys(Value mask, const Attention& attention) {
    if (mask.rank() == 2) return unsqueeze(mask > 0, {1, 2});
    if (mask.rank() == 3) return unsqueeze(mask > 0, {1});
    const Dim& batch = attention.query.dim(0);
    const Value keys = attention.key_positions();
    if (mask.rank() == 1 && mask.dim(0) == batch * 2) {
        return (keys < per_example(slice(mask, 0, 0, batch))) &
               (keys >= per_example(slice(mask, 0, batch, batch)));
    }
    if (mask.rank() == 1 && !provably_differ(mask.dim(0), batch)) return keys < per_example(mask);
    throw unsupported("ortrain does not implement a mask of {}; give one of [batch, keys]", mask.type());
}

/// What Attention and MultiHeadAttention do once they have their heads.
Attended attend_padded(Call& call, Attention attention, const Dim& past, Value padding, Value bias) {
    const double penalty = call.number("mask_filter_value", -10000);
    attention.scale = score_scale(call, attention.query);
    if (padding) attention.allow(unpadded_keys(padding, attention), penalty);
    if (bias) attention.add_to_mask(bias);
    if (call.flag("unidirectional") && attention.query.dim(2) != 1) attention.make_causal(past);
    return attend(attention);
}

/// Self-attention with its projection. The cache holds keys and values along a first axis.
Values projected_attention(Call& call) {
    refuse_flag(call, "do_rotary");
    refuse_flag(call, "past_present_share_buffer");
    call.ignore("rotary_embedding_dim");
    const int64_t heads = call.integer("num_heads");
    Value projected = matmul(call.input_of_rank(0, 3), call.input_of_rank(1, 2));
    if (call.has_input(2)) projected = projected + call.input_of_rank(2, 1);
    const Shape widths = call.has("qkv_hidden_sizes") ? to_shape(call.integers("qkv_hidden_sizes"))
                                                      : Shape(3, floor_div(projected.dim(2), 3));
    require(widths.size() == 3, "'qkv_hidden_sizes' must have three entries");
    const Values parts = split_into(projected, 2, widths);
    const Value past = call.has_input(4) ? call.input_of_rank(4, 5) : Value();
    const auto cached = [&](int which) {
        return after_past(past ? element_at(past, 0, which) : past, split_heads(parts[1 + which], heads));
    };
    const Attention attention{split_heads(parts[0], heads), cached(0), cached(1)};
    const Attended result = attend_padded(call, attention, past ? past.dim(3) : 0, call.optional_input(3),
                                          call.optional_input(5));
    return {merge_heads(result.output), call.wants(1) ? stack({attention.key, attention.value}, 0) : Value()};
}

/// The queries, keys and values. An input of [batch, tokens, heads, n, features] holds n of them, and one
/// that has its heads apart has its bias already.
Values multi_head_inputs(Call& call, int64_t heads) {
    Values parts;
    for (int index = 0; index < 3; ++index) {
        const Value x = call.optional_input(index);
        if (x && x.rank() != 5) parts.push_back(x);
        if (!x || x.rank() != 5) continue;
        for (int64_t i = 0; i < fixed_size(x.dim(3), "the number of packed inputs"); ++i) {
            parts.push_back(flatten(element_at(x, 3, i), 2, 4));
        }
    }
    require(parts.size() == 3, "it needs queries, keys and values");
    Dim start = 0;
    for (Value& part : parts) {
        if (part.rank() == 4) continue;
        const Dim width = part.dim(-1);
        if (call.has_input(3)) part = part + slice(call.input_of_rank(3, 1), 0, start, width);
        start = start + width;
        part = split_heads(part, heads);
    }
    return parts;
}

Values multi_head_attention(Call& call) {
    refuse_input(call, 8, "a cache of fixed size");
    refuse_input(call, 9, "a cache that beams share");
    const Values parts = multi_head_inputs(call, call.integer("num_heads"));
    const Attention attention{parts[0], after_past(call.optional_input(6), parts[1]),
                              after_past(call.optional_input(7), parts[2])};
    const Attended result = attend_padded(call, attention, attention.key.dim(2) - parts[1].dim(2),
                                          call.optional_input(4), call.optional_input(5));
    return {merge_heads(result.output), attention.key, attention.value, result.masked};
}

/// The queries, keys and values, which may come side by side in one input.
Values grouped_inputs(Call& call) {
    const int64_t heads = call.integer("num_heads");
    const int64_t groups = call.integer("kv_num_heads");
    if (!call.has_input(1)) {
        return split_into(split_heads(call.input(), checked_add(heads, checked_multiply(2, groups))), 1,
                          {heads, groups, groups});
    }
    return {split_heads(call.input(0), heads), split_heads(call.input(1), groups),
            split_heads(call.input(2), groups)};
}

/// The cache with room for the new tokens, and those at their places: [batch, tokens].
Value written_into(Value past, Value x, Value places) {
    if (!past || past.dim(2) == 0) return x;
    const Value room = pad_axis(past, 2, 0, x.dim(2));
    return scatter_elements(Combine::Replace, room, expand(unsqueeze(places, {1, 3}), x.shape()), x, 2);
}

/// Input 5 has each example's last position. The new tokens end there, unless they are padded.
Values group_query_attention(Call& call) {
    call.choice("k_quant_type", {"NONE"});
    call.choice("v_quant_type", {"NONE"});
    refuse_flag(call, "kv_cache_bit_width");
    Values parts = grouped_inputs(call);
    Graph& graph = call.graph();
    const Dim tokens = parts[0].dim(2);
    const Value past_key = call.optional_input(3);
    const Dim room = past_key ? past_key.dim(2) : 0;
    const Value last = reshape(cast(call.input(5), DType::I64), {parts[0].dim(0), 1});
    Value places = unsqueeze(iota(graph, tokens), {0});
    if (room != 0) places = places + max(last - dim_value(graph, tokens - 1), 0);

    const bool neighbours = call.flag("rotary_interleaved");
    const Value at = call.has_input(9) ? call.input_of_rank(9, 2) : places;
    for (int i = 0; i < 2 && call.flag("do_rotary"); ++i) {
        parts[i] = rotate(parts[i], gather(call.input(7), at, 0), gather(call.input(8), at, 0), neighbours);
    }
    Attention attention{.query = parts[0],
                        .key = written_into(past_key, parts[1], places),
                        .value = written_into(call.optional_input(4), parts[2], places),
                        .scale = score_scale(call, parts[0]),
                        .edit_scores = [&](Value x) { return soft_cap(x, call.number("softcap", 0)); }};
    const Value keys = attention.key_positions();
    const Value behind = unsqueeze(places, {1, 3}) - keys;
    Value visible = (behind >= 0) & (keys <= per_example(last));
    if (const int64_t window = call.integer("local_window_size", -1); window >= 0) {
        visible = visible & (behind < dim_value(graph, window));
    }
    attention.allow(visible);
    if (call.has_input(10)) {
        attention.add_to_mask(pad_axis(call.input(10), -1, 0, keys.dim(0) - call.input(10).dim(-1)));
    }
    if (call.integer("smooth_softmax", 0) == 1) attention.sink = scalar(graph, parts[0].dtype(), 0);
    if (call.has_input(11)) attention.sink = unsqueeze(call.input_of_rank(11, 1), {1, 2});
    refuse_flag(call, "qk_output");

    const auto present = [&](int output, Value cache) {
        if (!call.wants(output) || room == 0) return cache;
        return pad_axis(cache, 2, 0, max(call.input_dim(6), room) - cache.dim(2));
    };
    return {merge_heads(attend(attention).output), present(1, attention.key), present(2, attention.value)};
}

/// The positions may be just the first token's. Heads that lie side by side are as wide as the angles, unless
/// only a part of each is rotated.
Value rotary_embedding(Call& call) {
    refuse_flag(call, "is_packed_batching");
    if (call.number("scale", 1) != 1) throw unsupported("ortrain does not implement a 'scale' other than 1");
    const Value given = call.input();
    const int64_t rotary_dim = call.integer("rotary_embedding_dim", 0);
    const int64_t stated = call.integer("num_heads", 0);
    const Dim width = call.input_of_rank(2, 2).dim(1) * 2;
    require(rotary_dim == 0 || !provably_differ(width, rotary_dim), "it needs angles for {} features",
            rotary_dim);
    const auto heads = [&] {
        return rotary_dim > 0 ? stated : fixed_size(floor_div(given.dim(-1), width), "the number of heads");
    };
    const Value x = given.rank() == 4 ? given : split_heads(given, heads());
    Value at = call.input(1);
    if (at.rank() < 2) at = as_scalar(at) + unsqueeze(iota(call.graph(), x.dim(2)), {0});
    const Value y =
        rotate(x, gather(call.input(2), at, 0), gather(call.input(3), at, 0), call.flag("interleaved"));
    return given.rank() == 4 ? y : merge_heads(y);
}

}  // namespace

OperatorTable fused_attention_operators() {
    return in_onnxruntime_domain({
        {"Attention", projected_attention},
        {"MultiHeadAttention", multi_head_attention},
        {"GroupQueryAttention", group_query_attention},
        {"RotaryEmbedding", rotary_embedding},
    });
}

}  // namespace ortrain
