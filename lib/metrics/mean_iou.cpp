#include "metrics/metric.h"

namespace ortrain {
namespace {

/// Each class's intersection over its union, over all pixels, as a mean over the classes that occur or are
/// predicted.
class MeanIou final : public Metric {
public:
    static constexpr std::array scores{ScoreKind{"miou", "mIoU"}};

    /// A task offers "chosen_mask" and "actual_mask", in which a number below zero is no class. Pixels
    /// that have no actual class count for nothing.
    static Values observe(const Head& head) {
        if (!head.offers.contains("chosen_mask")) return {};
        return {head.offers.at("chosen_mask"), head.offers.at("actual_mask")};
    }

    explicit MeanIou(const Head& head)
        : intersections_(head.prediction.dim(head.class_axis).constant()), unions_(intersections_) {}

    void update(const Observation& batch) override {
        const std::span chosen = batch.tensors[0].elements<const int64_t>();
        const std::span actual = batch.tensors[1].elements<const int64_t>();
        for (size_t pixel = 0; pixel < actual.size(); ++pixel) {
            if (actual[pixel] < 0 || actual[pixel] >= std::ssize(unions_)) continue;
            unions_[actual[pixel]] += batch.times;
            if (chosen[pixel] < 0) continue;
            (chosen[pixel] == actual[pixel] ? intersections_ : unions_)[chosen[pixel]] += batch.times;
        }
    }

    void merge(World& world) override {
        world.sum(intersections_);
        world.sum(unions_);
    }

    void report(Evaluation& evaluation) const override {
        double sum = 0;
        int64_t seen = 0;
        for (size_t each = 0; each < unions_.size(); ++each) {
            if (unions_[each] < 0.5) continue;
            sum += intersections_[each] / unions_[each];
            ++seen;
        }
        if (seen > 0) evaluation.scores.push_back({scores.data(), sum / seen});
    }

private:
    std::vector<double> intersections_;
    std::vector<double> unions_;
};

}  // namespace

extern const MetricKind mean_iou_metric = MetricKind::of<MeanIou>();

}  // namespace ortrain
