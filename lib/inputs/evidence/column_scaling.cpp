#include "inputs/evidence/column_scaling.h"

#include <cmath>

#include "inputs/evidence/loss_trial.h"
#include "model/pretrained.h"

namespace ortrain {
namespace {

constexpr int64_t most_rows = 512;

/// Of what the stem makes of the examples.
double mean_square_after(const Stem& stem, const Task& task, const Examples& examples, int threads) {
    Probe probe(examples, threads, [&](Graph& graph, const ObjectiveOptions& options) {
        return values_named(graph, task, options, stem.ends);
    });
    double sum = 0;
    double count = 0;
    for (const Rows& rows : probe.sample(std::max(most_rows / 8, probe.batch_size()), 1)) {
        for (const Tensor& end : probe.run(probe.gather(probe.input(), rows), rows)) {
            for (const double element : end.numbers()) sum += element * element;
            count += end.size();
        }
    }
    return count > 0 ? sum / count : 1;
}

/// For each entry of an example, what takes it back to the table's number.
std::vector<Affine> inverses_of(std::span<const Feature> features) {
    std::vector<Affine> inverses;
    for (const Feature& feature : features)
        inverses.insert(inverses.end(), feature.width(), {feature.deviation, feature.mean});
    inverses.insert(inverses.end(), std::ranges::count_if(features, &Feature::flagged), {1, 0});
    return inverses;
}

}  // namespace

// Constants are there on purpose, unless they take the data absurdly far from a size of 1. A batch norm's
// statistics are those of whatever it was fed, and that may have been standardised.
bool scales_its_columns(const Stem& stem, const Task& task, const Examples& raw, int threads) {
    const std::vector<Affine> maps = measure(stem, task, raw, threads);
    if (maps.empty()) return false;
    double if_standardised = 0;
    for (const Affine& map : maps)
        if_standardised += (map.gain * map.gain + map.offset * map.offset) / maps.size();
    const auto decades_from_one = [](double mean_square) { return std::abs(std::log10(mean_square)) / 2; };
    const double if_raw = mean_square_after(stem, task, raw, threads);
    const double leeway = stem.has_batch_norm ? 0 : 1.5;
    return decades_from_one(if_raw) <= std::max(decades_from_one(if_standardised) + leeway, 0.15);
}

bool fits_raw_columns(const Task& task, const Examples& standardised, std::span<const Feature> features,
                      int threads) {
    if (!standardised.is_labelled) return false;
    LossTrial trial(task, standardised, threads, 2, most_rows);
    if (trial.examples() < 2) return false;
    const Field& column = standardised.fields[*lone_input_of(standardised)];
    const std::vector<Affine> inverses = inverses_of(features);
    const double raw = trial.loss_on(column, [&](Tensor& batch) {
        for (int64_t at = 0; at < batch.size(); ++at) {
            const Affine& inverse = inverses[at % inverses.size()];
            batch.set_number(at, inverse.gain * batch.number(at) + inverse.offset);
        }
    });
    const double scaled = trial.loss_on(column);
    if (raw >= scaled) return false;

    // Skill is the share of the baseline's loss that the model saves. Fresh weights have a little by luck,
    // but not on raw numbers alone.
    const double baseline = trial.baseline();
    const double skill = 1 - raw / baseline;
    const double luck = std::clamp(12.0 / trial.examples(), 0.05, 0.99);
    const bool is_spoilt = skill > 0.5 ? raw < 0.8 * scaled : 1 - scaled / baseline < skill / 4;
    // The labels of a model that is being tuned may have drifted too far for any skill.
    return (skill > luck && is_spoilt) || (raw < scaled / 2 && is_pretrained(task.model));
}

}  // namespace ortrain
