#include <cmath>

#include "metrics/metric.h"

namespace ortrain {
namespace {

struct Perplexity final : Sums<3> {
    static constexpr std::array scores{
        ScoreKind{"perplexity", "perplexity", ScoreKind::Goal::Lower, ScoreKind::Scale::Open}};

    static Values observe(const Head& head) {
        const LossTerms& terms = head.terms;
        if (!head.takes(LabelKind::NextTokens) || !terms.sum) return {};
        return {terms.sum, terms.count, terms.weight ? terms.weight : terms.count};
    }

    void report(Evaluation& evaluation) const override {
        const auto [nats, tokens, weight] = sums;
        if (tokens > 0.5)
            evaluation.scores.push_back({scores.data(), weight > 0 ? std::exp(nats / weight) : 1});
    }
};

}  // namespace

extern const MetricKind perplexity_metric = MetricKind::of<Perplexity>();

}  // namespace ortrain
