#include <cstring>
#include <numeric>
#include <set>

#include "base/files.h"
#include "data/boxes.h"
#include "data/dataset.h"
#include "metrics/metric.h"

namespace ortrain {
namespace {

/// The overlaps 0.5, 0.55, ..., 0.95 that a detection may be asked for.
constexpr int thresholds = 10;

/// A detection or, with a probability below zero, an object.
struct Entry {
    int32_t row;
    int32_t label;
    float probability;
    uint32_t hits;  ///< a bit for each threshold
};

/// The mean of the best precision that is still to be had at the recalls 0, 0.01, ..., 1.
double average_precision(std::span<const Entry> detections, int64_t objects, int threshold) {
    constexpr int64_t steps = 100;
    std::vector<double> precisions;  // at each hit
    for (size_t at = 0; at < detections.size(); ++at) {
        if ((detections[at].hits >> threshold & 1) != 0)
            precisions.push_back((precisions.size() + 1.0) / (at + 1.0));
    }
    for (size_t at = precisions.size(); at > 1; --at)
        precisions[at - 2] = std::max(precisions[at - 2], precisions[at - 1]);
    double sum = 0;
    for (int64_t step = 0; step <= steps; ++step) {
        const int64_t needed = std::max<int64_t>(divide_up(step * objects, steps), 1);
        if (needed <= std::ssize(precisions)) sum += precisions[needed - 1];
    }
    return sum / (steps + 1);
}

/// COCO's scores of detection (Lin et al., 2014), as means over the classes that have objects.
class AveragePrecision final : public Metric {
public:
    static constexpr std::array scores{ScoreKind{"map50", "mAP50"}, ScoreKind{"map50-95", "mAP50-95"}};

    /// A task offers "candidates" and "objects", as data/boxes.h lays them out.
    static Values observe(const Head& head) {
        if (!head.offers.contains("candidates")) return {};
        return {head.offers.at("candidates"), head.offers.at("objects")};
    }

    void begin(const Dataset& data) override { letterboxes_ = data.originals<Letterboxes>(); }

    /// A filler is a row that is there already, so it needs no taking back.
    void update(const Observation& batch) override {
        const int64_t examples = batch.tensors[0].shape().front();
        for (int64_t at = 0; at < examples && batch.times > 0; ++at) {
            const int64_t row = batch.rows.empty() ? std::ssize(seen_) : batch.rows[at];
            const auto example = [&](const Tensor& all) {
                return all.elements<const float>().subspan(at * all.size() / examples, all.size() / examples);
            };
            if (seen_.insert(row).second) add(row, example(batch.tensors[0]), example(batch.tensors[1]));
        }
    }

    void merge(World& world) override {
        const std::string mine(as_text(std::as_bytes(std::span(entries_))));
        entries_.clear();
        for (const std::string& bytes : world.all_gather(mine)) {
            for (size_t at = 0; at < bytes.size(); at += sizeof(Entry))
                std::memcpy(&entries_.emplace_back(), &bytes[at], sizeof(Entry));
        }
    }

    void report(Evaluation& evaluation) const override {
        std::map<int32_t, std::vector<Entry>> by_class;
        for (const Entry& entry : entries_) by_class[entry.label].push_back(entry);
        std::array<double, thresholds> sums{};
        int64_t classes = 0;
        for (auto& [label, entries] : by_class) {
            const auto objects = static_cast<int64_t>(
                std::erase_if(entries, [](const Entry& each) { return each.probability < 0; }));
            if (objects == 0) continue;
            ++classes;
            std::ranges::stable_sort(
                entries, {}, [](const Entry& each) { return std::pair(-each.probability, each.row); });
            for (int threshold = 0; threshold < thresholds; ++threshold)
                sums[threshold] += average_precision(entries, objects, threshold);
        }
        if (classes == 0) return;
        evaluation.scores.push_back({&scores.front(), sums.front() / classes});
        evaluation.scores.push_back(
            {&scores.back(), std::reduce(sums.begin(), sums.end()) / (thresholds * classes)});
    }

private:
    void add(int64_t row, std::span<const float> candidates, std::span<const float> labels) {
        constexpr double least_probability = 0.001;
        std::vector<Box> detections = detections_among(candidates, least_probability);
        for (Box& box : detections)
            box = box.clipped_to(letterboxes_ ? letterboxes_->frames[row] : whole_image);
        const auto keep = [&](const Box& box, double probability) {
            entries_.push_back({static_cast<int32_t>(row), static_cast<int32_t>(box.label),
                                static_cast<float>(probability), 0});
        };
        const std::vector<Box> objects = boxes_in_labels(labels);
        for (const Box& object : objects) keep(object, -1);
        const size_t first = entries_.size();
        for (const Box& detection : detections) keep(detection, detection.probability);
        for (int threshold = 0; threshold < thresholds; ++threshold) {
            const std::vector<bool> hits = hits_among(detections, objects, 0.5 + 0.05 * threshold);
            for (size_t at = 0; at < hits.size(); ++at)
                entries_[first + at].hits |= hits[at] ? 1U << threshold : 0;
        }
    }

    const Letterboxes* letterboxes_ = nullptr;
    std::set<int64_t> seen_;
    std::vector<Entry> entries_;
};

}  // namespace

extern const MetricKind average_precision_metric = MetricKind::of<AveragePrecision>();

}  // namespace ortrain
