#include "losses/ctc.h"

#include "ops/ops.h"
#include "ops/scan.h"

namespace ortrain {
namespace {

/// The logarithm of zero. An infinite one would make NaN of the gradients.
constexpr double never = -1e20;

Value log_add_exp(Value a, Value b) { return max(a, b) + log1p(exp(-abs(a - b))); }

/// [frames, examples, symbols]: the log-probability of each label in each frame.
Value emissions_of(Value log_probabilities, Value labels) {
    Graph& graph = labels.graph();
    const Value first_rows = positions(graph, labels.shape(), 0) * dim_value(graph, log_probabilities.dim(2));
    const Value rows = flatten(swap_axes(log_probabilities, 1, 2), 0, 2);
    return move_axis(gather(rows, first_rows + labels, 0), 2, 0);
}

/// The forward variables are kept in two parts: the paths that have just spelled each label, and those that
/// are in the blanks before it. There is one more of the latter, for the blanks after the last.
struct Paths {
    Value in_labels;
    Value in_blanks;

    /// Those that have spelled all labels before each place, and no more.
    Value up_to() const { return log_add_exp(in_blanks, pad_axis(in_labels, 1, 1, 0, never)); }
};

}  // namespace

LossTerms ctc_terms(const CtcInputs& inputs) {
    Graph& graph = inputs.logits.graph();
    const DType dtype = inputs.logits.dtype();
    const auto blank = static_cast<double>(inputs.blank);
    const Value is_label = (inputs.labels >= 0) & logical_not(equal(inputs.labels, blank));
    const Value labels = where(is_label, inputs.labels, blank);
    const Dim& symbols = labels.dim(1);
    const Value repeats = equal(labels, slice(pad_axis(labels, 1, 1, 0, -1), 1, 0, symbols));

    // Padding is certain to be blank, so it changes no path's probability.
    const Value log_probabilities = max(log_softmax(inputs.logits, 2), never);
    const Value is_heard = unsqueeze(swap_axes(inputs.is_heard, 0, 1), {2});
    const Value of_labels = where(is_heard, emissions_of(log_probabilities, labels), never);
    const Value of_blanks = where(is_heard, swap_axes(slice(log_probabilities, 2, inputs.blank, 1), 0, 1), 0);

    const Shape wider{labels.dim(0), symbols + 1};
    const Value places = positions(graph, wider, 1);
    const Values start{full(graph, {dtype, labels.shape()}, never),
                       where(equal(places, 0), 0, full(graph, {dtype, wider}, never))};
    const Values end = scan({start, {of_labels, of_blanks}}, false, [&](const Scanned& frame) -> Scanned {
                           const Paths paths{frame.states[0], frame.states[1]};
                           const Value entering = slice(paths.up_to(), 1, 0, symbols);
                           const Value allowed =
                               where(repeats, slice(paths.in_blanks, 1, 0, symbols), entering);
                           return {{log_add_exp(paths.in_labels, allowed) + frame.sequences[0],
                                    paths.up_to() + frame.sequences[1]}};
                       }).states;

    const Value lengths = reduce_sum(cast(is_label, DType::I64), {1});
    const Value likelihoods =
        reduce_sum(where(equal(places, lengths), Paths{end[0], end[1]}.up_to(), 0), {1});
    return each_element(-likelihoods / cast(max(lengths, 1), dtype));
}

int64_t frames_needed(std::span<const int64_t> labels, int64_t blank) {
    int64_t frames = 0;
    for (size_t at = 0; at < labels.size(); ++at) {
        if (labels[at] >= 0 && labels[at] != blank) frames += at > 0 && labels[at - 1] == labels[at] ? 2 : 1;
    }
    return frames;
}

}  // namespace ortrain
