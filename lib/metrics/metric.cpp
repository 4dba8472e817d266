#include "metrics/metric.h"

#include <cstring>

#include "base/files.h"
#include "base/registry.h"

namespace ortrain {

std::span<const MetricKind* const> all_metrics() {
    static const std::vector<const MetricKind*> metrics{
        ORTRAIN_ENTRY(MetricKind, entity_f1_metric),
        ORTRAIN_ENTRY(MetricKind, answer_overlap_metric),
        ORTRAIN_ENTRY(MetricKind, error_rates_metric),
        ORTRAIN_ENTRY(MetricKind, mean_iou_metric),
        ORTRAIN_ENTRY(MetricKind, psnr_metric),
        ORTRAIN_ENTRY(MetricKind, average_precision_metric),
        ORTRAIN_ENTRY(MetricKind, perplexity_metric),
        ORTRAIN_ENTRY(MetricKind, macro_f1_metric),
        ORTRAIN_ENTRY(MetricKind, micro_f1_metric),
        ORTRAIN_ENTRY(MetricKind, accuracy_metric),
        ORTRAIN_ENTRY(MetricKind, errors_metric),
        ORTRAIN_ENTRY(MetricKind, retrieval_metric),
        ORTRAIN_ENTRY(MetricKind, spearman_metric),
        ORTRAIN_ENTRY(MetricKind, reward_accuracy_metric),
        ORTRAIN_ENTRY(MetricKind, preference_accuracy_metric),
    };
    return metrics;
}

/// A filler is a row that is there already, so it needs no taking back.
void KeptRows::update(const Observation& batch) {
    const std::span elements = batch.tensors.front().elements<const float>();
    width_ = batch.tensors.front().shape().back();
    for (size_t i = 0; i < batch.rows.size(); ++i) {
        const std::span row = elements.subspan(i * width_, width_);
        rows_.try_emplace(batch.rows[i], row.begin(), row.end());
    }
}

/// Each rank sends its width, and then each row after its number.
void KeptRows::merge(World& world) {
    std::string mine(as_text(std::as_bytes(std::span(&width_, 1))));
    for (const auto& [number, row] : rows_) {
        mine += as_text(std::as_bytes(std::span(&number, 1)));
        mine += as_text(std::as_bytes(std::span(row)));
    }
    for (std::string_view rest : world.all_gather(mine)) {
        const auto take = [&](void* to, size_t bytes) {
            std::memcpy(to, rest.data(), bytes);
            rest.remove_prefix(bytes);
        };
        int64_t number = 0;
        take(&number, sizeof number);
        width_ = std::max(width_, number);
        while (!rest.empty()) {
            take(&number, sizeof number);
            rows_[number].resize(width_);
            take(rows_[number].data(), width_ * sizeof(float));
        }
    }
}

std::vector<int64_t> KeptRows::examples() const {
    std::vector<int64_t> numbers;
    for (const auto& [number, row] : rows_) numbers.push_back(number);
    return numbers;
}

Tensor KeptRows::matrix() const {
    Tensor all(DType::F32, {std::ssize(rows_), width_});
    auto place = all.elements<float>().begin();
    for (const auto& [number, row] : rows_) place = std::ranges::copy(row, place).out;
    return all;
}

}  // namespace ortrain
