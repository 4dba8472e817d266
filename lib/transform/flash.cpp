#include "transform/flash.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <unordered_set>

#include "ops/attention.h"
#include "ops/flash_attention.h"
#include "transform/causal_mask.h"
#include "transform/composites.h"
#include "transform/pattern.h"

namespace ortrain {
namespace {

struct Dropout {
    Value draw;  ///< the op::Random that decided what is kept
    double ratio = 0;
};

Value without_casts(Value x) {
    while (is_pointwise(x, ScalarOp::Cast) && is_float(x.node().input().dtype())) x = x.node().input();
    return x;
}

std::pair<Value, Dropout> without_dropout(Value y) {
    pattern::Any ratio;
    pattern::Any draw;
    pattern::Any x;
    pattern::Number growth;
    if (!match(y, where(pattern::scalar_op(ScalarOp::LessOrEqual, ratio, draw), x * growth, 0)))
        return {y, {}};
    const double share = uniform_number(*ratio).value_or(0);
    // The factor may have been rounded to a 16-bit float.
    if (!made_by<op::Random>(*draw) || share <= 0 || std::abs(*growth * (1 - share) - 1) > 0x1p-8)
        return {y, {}};
    return {*x, {*draw, share}};
}

/// From numbers of the draw's own stream, and as many for each example, so that the parts of a batch get
/// different ones. cuDNN takes it for an offset too, which has to be a multiple of 4.
Value seed_of(Value draw) {
    const Value numbers = random_uniform(draw.graph(), {draw.dim(0), 2}, made_by<op::Random>(draw)->stream);
    const auto bits = [&](int i) {
        return cast(slice(slice(numbers, 0, 0, 1), 1, i, 1) * 0x1p24, DType::I64);
    };
    return reshape((bits(0) * 0x1p24 + bits(1)) * 4, {});
}

/// Without the repeats along its last batch axis, if it has any.
Value one_for_a_group(Value x) {
    if (x.rank() < 4 || !made_by<op::Expand>(x)) return {};
    const Value source = x.node().input();
    if (source.rank() > 2 && source.dim(-3) != 1) return {};
    Shape shape = x.shape();
    shape.end()[-3] = 1;
    return expand(source, shape);
}

/// The heads are the last `head_axes` of the batch axes, but never the first, which a batch is divided along.
int first_head_axis(int rank, int head_axes) { return std::max(rank - 2 - head_axes, std::min(rank - 2, 1)); }

/// [batch, heads, rows, columns]
Value in_four_axes(Value x, int head_axes) {
    const int heads = first_head_axis(x.rank(), head_axes);
    return flatten(flatten(x, heads, x.rank() - 2), 0, heads);
}

/// The same for what broadcasts to `whole`. It is repeated only over the axes that merge with one of its own.
Value in_four_axes(Value x, const Shape& whole, int head_axes) {
    while (made_by<op::Expand>(x)) x = x.node().input();
    const int rank = static_cast<int>(whole.size());
    const int heads = first_head_axis(rank, head_axes);
    Shape shape = x.shape();
    shape.insert(shape.begin(), rank - x.rank(), 1);
    for (const auto& [first, last] : {std::pair(0, heads), std::pair(heads, rank - 2)}) {
        if (product(std::span(shape).subspan(first, last - first)) != 1)
            std::copy(whole.begin() + first, whole.begin() + last, shape.begin() + first);
    }
    return in_four_axes(expand(x, shape), head_axes);
}

/// Finite, with a row for each query, and with rows that start at multiples of 16 bytes. Layers that share a
/// mask share this too.
Value as_library_bias(Value bias, const Shape& scores, DType dtype) {
    const int64_t keys = scores.back().constant();
    // Softmax ignores what a row has in common. Without that, a bias such as ALiBi's survives rounding.
    const Value finite = max(bias, 2 * hiding_bias);
    const Value rows = expand(cast(max(finite - reduce_max(finite, {3}), hiding_bias), dtype), scores);
    return slice(pad_axis(rows, -1, 0, align_up(keys, 8) - keys), -1, 0, keys);
}

Value hides_all(Value bias) { return equal(bias.rank() > 0 ? reduce_max(bias, {-1}) : bias, -HUGE_VAL); }

class Rewriter {
public:
    Rewriter(DType activations, std::function<bool(Value)> is_trained, bool takes_dropout)
        : activations_(activations), is_trained_(std::move(is_trained)), takes_dropout_(takes_dropout) {}

    Values run(Inputs values) {
        return rewrite(values, [&](const Node& node) {
            const Value found = node.as<op::Attention>() ? flash(node, {}) : spelled_out(node);
            return found ? Values{found} : Values{};
        });
    }

    /// Whether something still reads a mask that attention no longer drops by.
    bool leaves_a_draw(Inputs results) const {
        return std::ranges::any_of(nodes_behind(results),
                                   [&](const Node* node) { return draws_.contains(node); });
    }

private:
    /// What the composites leave: attention with dropout, or with a softmax that is cast to float32 and back.
    Value spelled_out(const Node& node) {
        if (!node.as<op::MatMul>()) return {};
        const Value v = node.input(1);
        const auto [kept_from, dropout] = without_dropout(without_casts(node.input(0)));
        const Value probabilities = without_casts(kept_from);
        const auto* op = made_by<op::Softmax>(probabilities);
        if (!op || (dropout.draw && !takes_dropout_)) return {};
        const Value logits = without_casts(probabilities.node().input());
        if (logits.dtype() != v.dtype()) return {};

        Value plain = recognize_attention(matmul(node.graph->add(*op, {logits}), v));
        if (plain && made_by<op::Reshape>(plain)) plain = plain.node().input();
        const Value y = plain ? flash(plain.node(), dropout) : Value();
        if (y && dropout.draw) draws_.insert(&dropout.draw.node());
        return y ? reshape(y, node.output().shape()) : Value();
    }

    bool is_learned(Value bias) const {
        return std::ranges::any_of(nodes_behind({&bias, 1}), [&](const Node* node) {
            return node->as<op::Parameter>() && is_trained_(node->output());
        });
    }

    const MaskFacts& facts_of(Value bias, const Shape& scores) {
        const auto key =
            std::tuple(bias.node().id, bias.index(), scores.end()[-2].constant(), scores.back().constant());
        if (!facts_.contains(key)) facts_[key] = facts_of_mask(bias, std::get<2>(key), std::get<3>(key));
        return facts_[key];
    }

    Value flash(const Node& node, const Dropout& dropout) {
        const op::Attention& attention = *node.as<op::Attention>();
        const Value q = node.input(0);
        const Value bias = node.input(3);
        const DType factors = q.dtype() == DType::F32 ? activations_ : q.dtype();
        if (size_of(factors) != 2 || is_learned(bias)) return {};

        const Value k = one_for_a_group(node.input(1));
        const Value v = one_for_a_group(node.input(2));
        const bool is_grouped = k && v;
        const int head_axes = is_grouped ? 2 : 1;
        Values inputs{q, is_grouped ? k : node.input(1), is_grouped ? v : node.input(2)};
        for (Value& input : inputs) input = in_four_axes(input, head_axes);

        Shape scores = q.shape();
        scores.back() = node.input(1).dim(-2);
        const MaskFacts& mask = facts_of(bias, scores);
        // cuDNN does not train on a single query, such as a classifier's last layer is left with.
        const Dim& queries = q.dim(-2);
        if (queries == 1) inputs[0] = pad_axis(inputs[0], 2, 0, 7);
        if (!mask.is_otherwise_zero)
            inputs.push_back(as_library_bias(in_four_axes(bias, scores, head_axes),
                                             {inputs[0].dim(2), scores.back()}, factors));
        if (dropout.draw) inputs.push_back(seed_of(dropout.draw));
        const FlashOptions options{factors, attention.scale, mask.is_causal, !mask.is_otherwise_zero,
                                   dropout.ratio};
        const Value heads = slice(q.graph().add(op::FlashAttention{options}, inputs), 2, 0, queries);
        const Value y = reshape(heads, node.output().shape());
        return attention.zero_if_all_masked && mask.may_hide_all ? where(hides_all(bias), 0, y) : y;
    }

    DType activations_;
    std::function<bool(Value)> is_trained_;
    bool takes_dropout_;
    std::map<std::tuple<int, int, int64_t, int64_t>, MaskFacts> facts_;
    std::unordered_set<const Node*> draws_;
};

}  // namespace

Values use_flash_attention(Inputs values, DType activations, const std::function<bool(Value)>& is_trained) {
    Rewriter rewriter(activations, is_trained, true);
    Values results = rewriter.run(values);
    return rewriter.leaves_a_draw(results) ? Rewriter(activations, is_trained, false).run(values) : results;
}

}  // namespace ortrain
