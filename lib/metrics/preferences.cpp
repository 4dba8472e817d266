#include <cmath>

#include "metrics/metric.h"
#include "ops/ops.h"

namespace ortrain {
namespace {

/// The share of pairs whose chosen answer wins by the margin that a task offers. A tie is a loss.
template <class Score>
struct Wins final : Sums<2> {
    static constexpr std::array scores{
        ScoreKind{Score::name, Score::title, ScoreKind::Goal::Higher, ScoreKind::Scale::Percent}};

    static Values observe(const Head& head) {
        const auto margins = head.offers.find(Score::offer);
        if (margins == head.offers.end()) return {};
        return {count_true(margins->second > 0), head.terms.count};
    }

    void report(Evaluation& evaluation) const override {
        const auto [wins, pairs] = sums;
        if (pairs > 0.5) evaluation.scores.push_back({scores.data(), std::round(wins) / std::round(pairs)});
    }
};

/// The chosen answer has gained more on the reference model than the rejected one has.
struct Reward {
    static constexpr auto name = "reward-accuracy", title = "reward accuracy", offer = "reward_margins";
};

/// The chosen answer is the likelier.
struct Preference {
    static constexpr auto name = "preference-accuracy", title = "preference accuracy", offer = "margins";
};

}  // namespace

extern const MetricKind reward_accuracy_metric = MetricKind::of<Wins<Reward>>();
extern const MetricKind preference_accuracy_metric = MetricKind::of<Wins<Preference>>();

}  // namespace ortrain
