#include "metrics/metric.h"
#include "ops/ops.h"

namespace ortrain {
namespace {

/// The F1 of all the answers of a model that gives several labels. Its accuracy says little, since most
/// labels are absent.
struct MicroF1 final : Sums<3> {
    static constexpr std::array scores{ScoreKind{"micro-f1", "micro-F1"}};

    static Values observe(const Head& head) {
        const Value logits = head.prediction;
        if (!head.takes(LabelKind::Binary) || !head.labels || logits.shape() != head.labels.shape() ||
            logits.rank() < 2 || logits.dim(head.class_axis) == 1)
            return {};
        const Value predicted = logits > 0;
        const Value actual = head.labels > 0.5;
        return {count_true(predicted & actual), count_true(predicted), count_true(actual)};
    }

    void report(Evaluation& evaluation) const override {
        const auto [hits, predicted, actual] = sums;
        if (predicted + actual > 0.5)
            evaluation.scores.push_back({scores.data(), 2 * hits / (predicted + actual)});
    }
};

}  // namespace

extern const MetricKind micro_f1_metric = MetricKind::of<MicroF1>();

}  // namespace ortrain
