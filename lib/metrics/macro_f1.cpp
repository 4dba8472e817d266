#include <cmath>

#include "metrics/metric.h"
#include "ops/ops.h"

namespace ortrain {
namespace {

/// The mean F1 of the classes that occur or are predicted, and the confusion matrix of a few.
class MacroF1 final : public Metric {
public:
    static constexpr std::array scores{ScoreKind{"macro-f1", "macro-F1"}};

    /// The predicted and the actual class of each term.
    static Values observe(const Head& head) {
        const Value logits = head.prediction;
        if (!head.labels) return {};
        if (head.takes(LabelKind::Classes)) {
            const Value best = squeeze(top_k_indices(logits, head.class_axis, 1, true), {head.class_axis});
            const Value labels = cast(head.labels, DType::I64);
            // The graph then shows that a token without a label need not be computed.
            if (best.shape() == labels.shape()) return {where(labels >= 0, best, 0), labels};
        } else if (head.takes(LabelKind::Binary) && logits.shape() == head.labels.shape() &&
                   (logits.rank() < 2 || logits.dim(head.class_axis) == 1)) {
            return {cast(logits > 0, DType::I64), cast(head.labels > 0.5, DType::I64)};
        }
        return {};
    }

    explicit MacroF1(const Head& head)
        : classes_(head.has_classes() ? head.prediction.dim(head.class_axis).constant() : 2),
          ignored_(head.has_classes() ? head.ignored : ignored_label),
          tallies_(classes_ * Tallies),
          confusion_(classes_ <= most_confused_classes ? classes_ * classes_ : 0) {}

    void update(const Observation& batch) override {
        const std::span guesses = batch.tensors[0].elements<const int64_t>();
        const std::span labels = batch.tensors[1].elements<const int64_t>();
        for (size_t i = 0; i < labels.size(); ++i) {
            if (labels[i] < 0 || labels[i] >= classes_ || labels[i] == ignored_) continue;
            tallies_[labels[i] * Tallies + Hits] += guesses[i] == labels[i] ? batch.times : 0;
            tallies_[guesses[i] * Tallies + Predicted] += batch.times;
            tallies_[labels[i] * Tallies + Actual] += batch.times;
            if (!confusion_.empty()) confusion_[labels[i] * classes_ + guesses[i]] += batch.times;
        }
    }

    void merge(World& world) override {
        world.sum(tallies_);
        if (!confusion_.empty()) world.sum(confusion_);
    }

    void report(Evaluation& evaluation) const override {
        for (const double count : confusion_) evaluation.confusion.push_back(std::llround(count));
        double sum = 0;
        int64_t seen = 0;
        for (int64_t each = 0; each < classes_; ++each) {
            const double* tally = &tallies_[each * Tallies];
            if (tally[Predicted] + tally[Actual] < 0.5) continue;
            sum += 2 * tally[Hits] / (tally[Predicted] + tally[Actual]);
            ++seen;
        }
        if (seen > 0) evaluation.scores.push_back({scores.data(), sum / seen});
    }

private:
    enum Tally : uint8_t { Hits, Predicted, Actual, Tallies };
    static constexpr int64_t most_confused_classes = 256;

    int64_t classes_;
    int64_t ignored_;
    std::vector<double> tallies_;  ///< by class, then by Tally
    std::vector<double> confusion_;
};

}  // namespace

extern const MetricKind macro_f1_metric = MetricKind::of<MacroF1>();

}  // namespace ortrain
