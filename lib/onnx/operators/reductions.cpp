// Reductions, running sums and products, and the losses.

#include <cmath>

#include "onnx/operators/formulas.h"
#include "onnx/operators/table.h"
#include "ops/ops.h"
#include "ops/scan.h"

namespace ortrain {
namespace {

/// Keeps the axes that it reduces.
using Reducer = Value (*)(Value, Axes);

/// The axes are an input from opset `since`. With none, all are reduced, unless the node says none.
template <Reducer reducer, int since = 18>
Value reduction(Call& call) {
    const Value x = call.input();
    Axes axes = call.axes(x.rank(), 1, since);
    if (!call.flag("noop_with_empty_axes") && axes.empty()) axes = axis_range(0, x.rank());
    const Value reduced = reducer(x, axes);
    return call.flag("keepdims", true) ? reduced : squeeze(reduced, axes);
}

/// Where integers need a detour through floats.
template <Reducer reducer>
Value in_floats(Value x, Axes axes) {
    return through_floats(x, [&](Value y) { return reducer(y, std::move(axes)); });
}

Value reduce_product(Value x, Axes axes) { return reduce(Combine::Product, x, std::move(axes)); }
Value reduce_l1(Value x, Axes axes) { return reduce_sum(abs(x), std::move(axes)); }
Value reduce_sum_square(Value x, Axes axes) { return reduce_sum(square(x), std::move(axes)); }
Value reduce_log_sum(Value x, Axes axes) { return log(reduce_sum(x, std::move(axes))); }

template <Combine combine>
Value running(Call& call) {
    Value x = call.input();
    const int axis = normalize_axis(call.input_integer(1), x.rank());
    const bool backwards = call.flag("reverse");
    if (backwards) x = flip(x, axis);
    if (call.flag("exclusive"))
        x = slice(pad_axis(x, axis, 1, 0, combine == Combine::Sum ? 0 : 1), axis, 0, x.dim(axis));
    x = cumulate(combine, x, axis);
    return backwards ? flip(x, axis) : x;
}

/// Step by step, since no one shift keeps every prefix from underflowing. Equal infinities do not subtract.
Value log_cum_sum_exp(Call& call) {
    const int axis = call.axis(call.input().rank(), 0);
    const Value x = move_axis(widened(call.input()), axis, 0);
    const Value nothing =
        full(call.graph(), {x.dtype(), Shape(x.shape().begin() + 1, x.shape().end())}, -INFINITY);
    const Scanned sums = scan({{nothing}, {x}}, false, [](const Scanned& step) -> Scanned {
        const Value a = step.states[0];
        const Value b = step.sequences[0];
        const Value sum = max(a, b) + log1p(exp(-abs(where(equal(a, b), 0, a - b))));
        return {{sum}, {sum}};
    });
    return cast(move_axis(sums.sequences[0], 0, axis), call.input().dtype());
}

/// The labels of a loss, whose scores have their classes on axis 1.
struct Labels {
    explicit Labels(Call& call) {
        require(call.input().rank() >= 2, "the scores need a batch axis and a class axis");
        const Value given = call.input_of_rank(1, call.input().rank() - 1);
        require(is_integer(given.dtype()), "the labels must be integers");
        const Value labels = cast(given, DType::I64);
        ignored = call.has("ignore_index") ? equal(labels, call.integer("ignore_index"))
                                           : full(call.graph(), {DType::Bool, labels.shape()}, 0);
        classes = where(ignored, 0, labels);
    }

    Value ignored;
    Value classes;  ///< 0 where ignored
};

/// Weights each label's loss by its class, and reduces.
Value total_loss(Call& call, const Labels& labels, Value losses) {
    const Value class_weights = call.has_input(2) ? gather(call.input_of_rank(2, 1), labels.classes, 0)
                                                  : scalar(call.graph(), losses.dtype(), 1);
    const Value weighted = where(labels.ignored, 0, losses) * class_weights;
    const std::string_view reduction = call.choice("reduction", {"mean", "sum", "none"});
    if (reduction == "none") return weighted;
    if (reduction == "sum") return sum_all(weighted);
    const Value total = sum_all(widened(where(labels.ignored, 0, class_weights)));
    return cast(sum_all(widened(weighted)) / where(equal(total, 0), 1, total), losses.dtype());
}

Value negative_log_likelihood(Call& call) {
    const Labels labels(call);
    return total_loss(call, labels,
                      -squeeze(gather_elements(call.input(), unsqueeze(labels.classes, {1}), 1), {1}));
}

Values softmax_cross_entropy(Call& call) {
    const Labels labels(call);
    const Value losses = cross_entropy(call.input(), where(labels.ignored, -1, labels.classes), 1);
    return {total_loss(call, labels, losses), log_softmax(call.input(), 1)};
}

}  // namespace

OperatorTable reduction_operators() {
    return {
        {"ReduceSum", reduction<reduce_sum, 13>},
        {"ReduceMean", reduction<reduce_mean>},
        {"ReduceMax", reduction<reduce_max>},
        {"ReduceMin", reduction<reduce_min>},
        {"ReduceProd", reduction<reduce_product>},
        {"ReduceL1", reduction<reduce_l1>},
        {"ReduceL2", reduction<in_floats<l2_norm>>},
        {"ReduceSumSquare", reduction<reduce_sum_square>},
        {"ReduceLogSum", reduction<in_floats<reduce_log_sum>>},
        {"ReduceLogSumExp", reduction<in_floats<log_sum_exp>>},
        {"CumSum", running<Combine::Sum>},
        {"CumProd", running<Combine::Product>},
        {"LogCumSumExp", log_cum_sum_exp},
        {"NegativeLogLikelihoodLoss", negative_log_likelihood},
        {"SoftmaxCrossEntropyLoss", softmax_cross_entropy},
    };
}

}  // namespace ortrain
