#include <cmath>

#include "metrics/metric.h"

namespace ortrain {
namespace {

struct Accuracy final : Sums<2> {
    static constexpr std::array scores{
        ScoreKind{"accuracy", "accuracy", ScoreKind::Goal::Higher, ScoreKind::Scale::Percent}};

    static Values observe(const Head& head) {
        return head.terms.correct ? Values{head.terms.correct, head.terms.count} : Values();
    }

    void report(Evaluation& evaluation) const override {
        const auto [correct, count] = sums;
        if (count > 0.5)
            evaluation.scores.push_back({scores.data(), std::round(correct) / std::round(count)});
    }
};

}  // namespace

extern const MetricKind accuracy_metric = MetricKind::of<Accuracy>();

}  // namespace ortrain
