#include "train/statistics.h"

#include <cmath>

#include "ops/sources.h"

namespace ortrain {
namespace {

double momentum_of(const OnnxNode& node) {
    const auto given = node.attributes.find("momentum");
    const double* number = given == node.attributes.end() ? nullptr : std::get_if<double>(&given->second);
    return number ? *number : 0.9;
}

using Statistics = std::map<std::string, std::vector<double>>;

Statistics statistics_of(Trainer& trainer) {
    Statistics all;
    for (const Value each : trainer.programs().recipe().statistics)
        all[label_of(each)] = trainer.state().state(label_of(each)).numbers();
    return all;
}

void set_statistic(TrainState& state, const std::string& name, const std::vector<double>& numbers) {
    state.set_state(name, Tensor::of(state.state(name).shape(), numbers));
}

/// What some steps that move no weight make of statistics that all begin at one number.
Statistics tracked_from(double start, Trainer& trainer, BatchLoader& loader) {
    constexpr int64_t steps = 12;
    for (const auto& [name, numbers] : statistics_of(trainer))
        set_statistic(trainer.state(), name, std::vector(numbers.size(), start));
    for (int64_t step = 0; step < steps; ++step) trainer.train(loader.at(step, std::nullopt), step + 1, {});
    return statistics_of(trainer);
}

}  // namespace

std::optional<Lag> lag_of_statistics(const TrainingPlan& plan, int64_t steps) {
    constexpr double slow = 0.95;
    constexpr double most_stale = 0.1;
    Lag lag;
    for (const OnnxNode& node : plan.task().model.graph().nodes) {
        if (node.op_type == "BatchNormalization") lag.momentum = std::max(lag.momentum, momentum_of(node));
    }
    lag.stale = std::pow(lag.momentum, steps);
    const bool lags = lag.momentum > slow && lag.momentum < 1 && lag.stale > most_stale;
    return lags && !plan.programs().recipe().statistics.empty() ? std::optional(lag) : std::nullopt;
}

// The steps turn s into k s + (1 - k) average, so two starts give each statistic's own k.
void renew_statistics(Trainer& trainer, BatchLoader& loader) {
    constexpr double far = 1024;  // so that it is not lost beside a large variance
    Statistics renewed = statistics_of(trainer);
    const Statistics from_zero = tracked_from(0, trainer, loader);
    const Statistics from_afar = tracked_from(far, trainer, loader);
    for (auto& [name, numbers] : renewed) {
        for (size_t i = 0; i < numbers.size(); ++i) {
            const double kept = (from_afar.at(name)[i] - from_zero.at(name)[i]) / far;
            if (kept >= 0 && kept < 1) numbers[i] = from_zero.at(name)[i] / (1 - kept);
        }
        set_statistic(trainer.state(), name, numbers);
    }
}

}  // namespace ortrain
