#include <cmath>
#include <numeric>

#include "metrics/metric.h"
#include "ops/ops.h"

namespace ortrain {
namespace {

/// The ranks of one of two columns, less their mean. Equal numbers share the mean of their ranks.
std::vector<double> centred_ranks(std::span<const float> pairs, size_t column) {
    const auto number = [&](size_t row) { return pairs[2 * row + column]; };
    std::vector<size_t> order(pairs.size() / 2);
    std::iota(order.begin(), order.end(), 0);
    std::ranges::sort(order, {}, number);
    std::vector<double> ranks(order.size());
    for (size_t first = 0, end = 0; first < order.size(); first = end) {
        while (end < order.size() && number(order[end]) == number(order[first])) ++end;
        for (size_t at = first; at < end; ++at)
            ranks[order[at]] = (static_cast<double>(first + end) - static_cast<double>(order.size())) / 2;
    }
    return ranks;
}

double dot(const std::vector<double>& a, const std::vector<double>& b) {
    return std::inner_product(a.begin(), a.end(), b.begin(), 0.0);
}

/// The correlation between the ranks of the model's similarities and those of the labels.
struct Spearman final : KeptRows {
    static constexpr std::array scores{ScoreKind{"spearman", "Spearman"}};

    static Values observe(const Head& head) {
        if (!head.offers.contains("similarity")) return {};
        return {stack({cast(head.offers.at("similarity"), DType::F32), cast(head.labels, DType::F32)}, 1)};
    }

    void report(Evaluation& evaluation) const override {
        const Tensor all = matrix();
        const std::span pairs = all.elements<const float>();
        if (std::ranges::any_of(pairs, [](float number) { return std::isnan(number); })) return;
        const std::vector<double> found = centred_ranks(pairs, 0);
        const std::vector<double> wanted = centred_ranks(pairs, 1);
        if (const double spread = std::sqrt(dot(found, found) * dot(wanted, wanted)); spread > 0)
            evaluation.scores.push_back({scores.data(), dot(found, wanted) / spread});
    }
};

}  // namespace

extern const MetricKind spearman_metric = MetricKind::of<Spearman>();

}  // namespace ortrain
