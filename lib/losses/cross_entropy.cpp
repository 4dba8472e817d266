#include "losses/cross_entropy.h"

#include "losses/loss.h"
#include "ops/ops.h"

namespace ortrain {
namespace {

/// The logits again, where the projection that makes them leaves out the rows that are not wanted. No value
/// if there is no such projection, or it is too small to matter.
Value of_wanted_rows(Value logits, Value wanted) {
    constexpr int64_t fewest_classes = 256;
    const Node& node = logits.node();
    if (node.inputs.empty() || !is_concrete(logits.shape()) || logits.dim(-1).constant() < fewest_classes)
        return {};
    if (node.as<op::MatMul>() && node.input(1).rank() == 2) {
        const Value rows = flatten(node.input(), 0, node.input().rank() - 1);
        return reshape(logits.graph().add(op::MaskedMatMul{}, {rows, node.input(1), flatten(wanted)}),
                       logits.shape());
    }
    Values inputs = node.inputs;
    const bool adds_bias =
        is_pointwise(logits, ScalarOp::Add) && std::min(inputs[0].rank(), inputs[1].rank()) <= 1;
    Value& rows = adds_bias && inputs[0].rank() <= 1 ? inputs[1] : inputs[0];
    const bool keeps_rows = adds_bias || node.as<op::Reshape>() || is_pointwise(logits, ScalarOp::Cast);
    if (!keeps_rows || rows.rank() < 2 || rows.dim(-1) != logits.dim(-1)) return {};
    const OriginScope origin(rows.node());
    rows = of_wanted_rows(rows, wanted);
    return rows ? logits.graph().add(node.op, inputs) : Value();
}

Value class_weights(Value logits, int class_axis, const ClassOptions& options) {
    if (options.weights.empty()) return scalar(logits.graph(), logits.dtype(), 1);
    if (provably_differ(logits.dim(class_axis), std::ssize(options.weights))) {
        throw bad_input("--class-weights has {} numbers, but there are {} classes; give one for each",
                        options.weights.size(), logits.dim(class_axis));
    }
    return constant(logits.graph(),
                    Tensor::of({std::ssize(options.weights)}, options.weights).cast(logits.dtype()));
}

Value along_classes(Value weights, Value logits, int class_axis) {
    return weights.rank() == 0 ? weights : unsqueeze(weights, axis_range(1, logits.rank() - class_axis));
}

/// Each row's cross-entropy with the uniform distribution.
Value smoothed(Value logits, int class_axis, Value weights) {
    const Value along = along_classes(weights, logits, class_axis);
    const Value surprise = log_sum_exp(logits, {class_axis}) - logits;
    return squeeze(reduce_mean(surprise * along, {class_axis}), {class_axis});
}

LossTerms classification(Value logits, Value labels, int class_axis, const ClassOptions& options) {
    const Value wanted = labels >= 0;
    if (const Value fewer = class_axis == logits.rank() - 1 ? of_wanted_rows(logits, wanted) : Value())
        logits = fewer;
    const Value weights = class_weights(logits, class_axis, options);
    const Value own_weight = weights.rank() == 0 ? weights : gather(weights, max(labels, 0), 0);
    Value losses = cross_entropy(logits, labels, class_axis) * own_weight;
    if (const double share = options.smoothing.value_or(0); share > 0) {
        losses = (1 - share) * losses + share * where(wanted, smoothed(logits, class_axis, weights), 0);
    }
    const Value best = squeeze(top_k_indices(logits, class_axis, 1, true), {class_axis});
    return {.sum = sum_all(losses),
            .count = count_true(wanted),
            .correct = count_true(wanted & equal(best, labels)),
            .weight = weights.rank() == 0 ? Value() : sum_all(where(wanted, own_weight, 0))};
}

/// Against one-hot rows or probabilities. As in PyTorch, class weights leave the divisor as it is.
LossTerms soft_classification(Value logits, Value labels, int class_axis, const ClassOptions& options) {
    const Value weights = class_weights(logits, class_axis, options);
    const double share = options.smoothing.value_or(0);
    const Value classes = dim_value(logits.graph(), logits.dim(class_axis), logits.dtype());
    const Value wanted =
        ((1 - share) * labels + share / classes) * along_classes(weights, logits, class_axis);
    const auto best = [&](Value x) { return top_k_indices(x, class_axis, 1, true); };
    return {.sum = -sum_all(where(wanted > 0, wanted * log_softmax(logits, class_axis), 0)),
            .count = dim_value(logits.graph(), product(best(labels).shape())),
            .correct = count_true(equal(best(logits), best(labels)))};
}

LossTerms terms(const LossInputs& inputs) {
    const auto& [logits, labels, class_axis, options] = inputs;
    if (is_float(labels.dtype())) return soft_classification(logits, labels, class_axis, options);
    const Value wanted =
        options.ignored ? where(equal(labels, *options.ignored), ignored_label, labels) : labels;
    return classification(logits, wanted, class_axis, options);
}

}  // namespace

Value negative_log_likelihoods(Value logits, Value labels) {
    const Value fewer = of_wanted_rows(logits, labels >= 0);
    return cross_entropy(fewer ? fewer : logits, labels, logits.rank() - 1);
}

const Loss cross_entropy_loss{"cross-entropy", LabelKind::Classes, terms};
const Loss causal_lm_loss{"causal-lm", LabelKind::NextTokens, terms};

}  // namespace ortrain
