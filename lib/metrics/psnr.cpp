#include "data/encoders/restorations.h"
#include "metrics/metric.h"
#include "ops/ops.h"

namespace ortrain {
namespace {

/// The peak signal-to-noise ratio of each image, clipped to black and white, as a mean over the images. Tiles
/// are put together first. Arrays are taken to run from 0 to 1.
class Psnr final : public Metric {
public:
    static constexpr std::array scores{
        ScoreKind{"psnr", "PSNR", ScoreKind::Goal::Higher, ScoreKind::Scale::Open}};

    /// A task offers "restored", which is like the labels.
    static Values observe(const Head& head) {
        if (!head.offers.contains("restored")) return {};
        return {cast(head.offers.at("restored"), DType::F32), cast(head.labels, DType::F32)};
    }

    void begin(const Dataset& data) override {
        restorations_ = data.originals<Restorations>();
        sums_.resize(2 * (data.record_of(data.examples() - 1) + 1));
        has_data_ = true;
    }

    void update(const Observation& batch) override {
        const int64_t examples = batch.tensors[0].shape().front();
        const int64_t size = batch.tensors[0].size() / examples;
        const Restorations arrays{{ImageLayout::Order::Flat, 1, {1, size}}};
        for (int64_t at = 0; at < examples; ++at) {
            const auto example = [&](int which) {
                return batch.tensors[which].elements<const float>().subspan(at * size, size);
            };
            const int64_t row = has_data_ ? batch.rows[at] : std::ssize(sums_) / 2;
            const Restorations::Tile tile =
                restorations_ ? restorations_->tiles[row]
                              : Restorations::Tile{.file = row, .kept = {.size = {1, size}}};
            const Restorations& all = restorations_ ? *restorations_ : arrays;
            sums_.resize(std::max<size_t>(sums_.size(), 2 * (tile.file + 1)));
            sums_[2 * tile.file] +=
                batch.times * all.mean_squared_error(example(0), example(1), tile.kept) * pixels_of(tile);
            sums_[2 * tile.file + 1] += batch.times * pixels_of(tile);
        }
    }

    void merge(World& world) override { world.sum(sums_); }

    void report(Evaluation& evaluation) const override {
        double sum = 0;
        int64_t images = 0;
        for (size_t at = 0; at < sums_.size(); at += 2) {
            if (sums_[at + 1] < 0.5) continue;
            sum += decibels_of(sums_[at] / sums_[at + 1]);
            ++images;
        }
        if (images > 0) evaluation.scores.push_back({scores.data(), sum / images});
    }

private:
    static double pixels_of(const Restorations::Tile& tile) {
        return static_cast<double>(tile.kept.size.height * tile.kept.size.width);
    }

    const Restorations* restorations_ = nullptr;
    bool has_data_ = false;
    std::vector<double> sums_;  ///< for each image, of its squared errors and of its pixels
};

}  // namespace

extern const MetricKind psnr_metric = MetricKind::of<Psnr>();

}  // namespace ortrain
