#include <cmath>

#include "metrics/metric.h"
#include "ops/ops.h"

namespace ortrain {
namespace {

/// A regression's errors, in the units of its labels.
struct Errors final : Sums<3> {
    static constexpr std::array scores{
        ScoreKind{"rmse", "RMSE", ScoreKind::Goal::Lower, ScoreKind::Scale::Open},
        ScoreKind{"mae", "MAE", ScoreKind::Goal::Lower, ScoreKind::Scale::Open}};

    static Values observe(const Head& head) {
        if (!head.takes(LabelKind::Numbers) || !head.labels || head.labels.shape() != head.prediction.shape())
            return {};
        const Value error = cast(head.prediction, head.labels.dtype()) - head.labels;
        return {sum_all(square(error)), sum_all(abs(error)), head.terms.count};
    }

    void report(Evaluation& evaluation) const override {
        const auto [squared, absolute, count] = sums;
        if (count < 0.5) return;
        evaluation.scores.push_back({&scores[0], std::sqrt(std::max(squared, 0.0) / count)});
        evaluation.scores.push_back({&scores[1], absolute / count});
    }
};

}  // namespace

extern const MetricKind errors_metric = MetricKind::of<Errors>();

}  // namespace ortrain
