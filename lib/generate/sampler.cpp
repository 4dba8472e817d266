#include "generate/sampler.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <vector>

#include "base/error.h"

namespace ortrain {

int32_t TokenSampler::pick(std::span<const float> logits) {
    const auto best = std::ranges::max_element(logits);
    if (!std::isfinite(*best) || std::ranges::any_of(logits, [](float logit) { return std::isnan(logit); }))
        throw over_limit(
            "the model's scores are not finite; if it was tuned, train it again with a lower --lr");
    if (temperature_ == 0) return static_cast<int32_t>(best - logits.begin());

    std::vector<int32_t> order(logits.size());
    std::iota(order.begin(), order.end(), 0);
    if (top_p_ < 1) std::ranges::stable_sort(order, std::greater(), [&](int32_t id) { return logits[id]; });
    std::vector<double> totals;
    double total = 0;
    for (const int32_t id : order) totals.push_back(total += std::exp((logits[id] - *best) / temperature_));

    const double nucleus = *std::ranges::lower_bound(totals, top_p_ * total);
    const double draw = static_cast<double>((random_() >> 11) + 1) * 0x1p-53;  // in (0, 1]
    return order[std::ranges::lower_bound(totals, draw * nucleus) - totals.begin()];
}

}  // namespace ortrain
