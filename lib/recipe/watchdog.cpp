#include "recipe/watchdog.h"

#include <cmath>
#include <utility>

namespace ortrain {
namespace {

double safe_log(double number) { return std::log(std::max(number, 1e-30)); }

}  // namespace

Watchdog Watchdog::for_run(const Evidence& evidence) {
    constexpr int64_t least_examples = 32;
    const int64_t batch_size = evidence.batch_size;
    return {.window = std::max(std::clamp<int64_t>(evidence.steps / 20, 3, 200),
                               divide_up(least_examples, batch_size)),
            .loss_is_in_nats = evidence.loss_is_in_nats,
            // A language model's loss stays high while its gradient shrinks. If it collapses, its loss rises.
            .may_collapse = evidence.body && evidence.body->is_pretrained && !evidence.predicts_tokens,
            .loss_before = evidence.probe && 2 * batch_size >= least_examples ? evidence.probe->loss : 0};
}

std::string Watchdog::on_step(const Outcome& outcome, int64_t steps_left) {
    if (outcome.skipped || outcome.loss == 0) return {};
    course.log_loss += safe_log(outcome.loss);
    course.log_slope += safe_log(outcome.gradient.body_slope);
    // A model's own loss may be negative, and then has no scale to go by.
    if (outcome.loss < 0) course.least_loss = -1;
    if (++course.steps % window != 0 || course.least_loss < 0) return {};

    const double loss = std::exp(std::exchange(course.log_loss, 0) / window);
    const double slope = std::exp(std::exchange(course.log_slope, 0) / window);
    if (course.steps == window) {
        course.first_loss = course.least_loss = loss_before > 0 ? std::min(loss, 3 * loss_before) : loss;
        course.first_slope = slope;
    }
    const std::string trouble = judge(loss, slope);
    course.least_loss = std::min(course.least_loss, loss);
    course.bad_windows = trouble.empty() ? 0 : course.bad_windows + 1;
    // Runs recover from a spike, given the time.
    return course.bad_windows >= (steps_left < window ? 2 : 3) ? trouble : "";
}

std::string Watchdog::judge(double loss, double slope) const {
    const double least = course.least_loss;
    const double too_high = loss_is_in_nats ? std::clamp(2.5 * least, 0.4, least + 1.5) : 5 * least;
    if (loss > too_high && loss > 0.7 * course.first_loss)
        return fmt::format("the loss rose from {:.3g} to {:.3g}", least, loss);
    if (may_collapse && loss > 0.8 * course.first_loss && slope < course.first_slope / 6)
        return fmt::format("the gradient died away with the loss still at {:.3g}", loss);
    return {};
}

std::string Watchdog::on_evaluation(const Evaluation& evaluation) const {
    if (validation_loss_before <= 0) return {};
    const std::optional<double> accuracy = evaluation.score("accuracy");
    if (!accuracy) {
        if (evaluation.loss < 5 * validation_loss_before) return {};
        return fmt::format("the validation loss rose from {:.3g} to {:.3g}", validation_loss_before,
                           evaluation.loss);
    }
    const double noise = 1.5 / std::sqrt(evaluation.examples);  // three standard errors at most
    if (*accuracy >= accuracy_before - std::max(0.2 * accuracy_before, noise) ||
        evaluation.loss < 1.5 * validation_loss_before)
        return {};
    return fmt::format("the validation accuracy fell from {:.1f}% to {:.1f}%", 100 * accuracy_before,
                       100 * *accuracy);
}

void Watchdog::restart() {
    ++restarts;
    course = {};
}

}  // namespace ortrain
