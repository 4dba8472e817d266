#include "recipe/watchdog.h"

#include <catch2/catch_test_macros.hpp>
#include <random>

namespace ortrain {
namespace {

using Curve = std::function<double(double done)>;

constexpr int64_t steps = 400;

double steady(double /*done*/) { return 1; }
double falling(double done) { return 0.05 + 1.5 * std::exp(-8 * done); }

/// The step at which it barks, or 0. Each step's numbers are off by a factor of about 1.4.
int64_t bark_at(Watchdog watchdog, const Curve& loss, const Curve& slope) {
    std::mt19937 random(1);
    std::lognormal_distribution noise(0.0, 0.35);
    for (int64_t step = 1; step <= steps; ++step) {
        const double done = static_cast<double>(step) / steps;
        const Outcome outcome{.loss = loss(done) * noise(random),
                              .gradient = {1, slope(done) * noise(random)}};
        if (!watchdog.on_step(outcome, steps - step).empty()) return step;
    }
    return 0;
}

Watchdog watching(bool is_pretrained, bool loss_is_in_nats) {
    return Watchdog::for_run(
        {.body = {{is_pretrained}}, .loss_is_in_nats = loss_is_in_nats, .steps = steps, .batch_size = 32});
}

Watchdog pretrained() { return watching(true, true); }

TEST_CASE("a watchdog lets healthy runs be") {
    CHECK(bark_at(pretrained(), falling, falling) == 0);
    CHECK(bark_at(pretrained(), steady, steady) == 0);
    const Curve nearly_perfect = [](double done) { return done < 0.1 ? 0.001 : 0.05; };
    CHECK(bark_at(pretrained(), nearly_perfect, steady) == 0);
    const Curve spike = [](double done) { return done > 0.5 && done < 0.55 ? 20 : falling(done); };
    CHECK(bark_at(pretrained(), spike, steady) == 0);
    const Curve negative = [](double done) { return 1 - 10 * done; };
    CHECK(bark_at(watching(true, false), negative, steady) == 0);
}

TEST_CASE("a watchdog soon sees a loss that rises and stays") {
    const Curve relapse = [](double done) { return done < 0.3 ? falling(done) : 1.6; };
    const int64_t step = bark_at(pretrained(), relapse, steady);
    CHECK(step > 0.3 * steps);
    CHECK(step <= 0.5 * steps);
}

TEST_CASE("a watchdog sees trained features die") {
    const Curve dying = [](double done) { return done < 0.1 ? 1 : 0.01; };
    CHECK(bark_at(pretrained(), steady, dying) > 0);
    CHECK(bark_at(watching(false, true), steady, dying) == 0);
}

TEST_CASE("a watchdog sees a model lose its skill, beyond the noise of a small validation") {
    Watchdog watchdog = pretrained();
    const ScoreKind accuracy{"accuracy"};
    watchdog.accuracy_before = 0.95;
    watchdog.validation_loss_before = 0.2;
    CHECK_FALSE(
        watchdog.on_evaluation({.loss = 0.69, .scores = {{&accuracy, 0.5}}, .examples = 200}).empty());
    CHECK(watchdog.on_evaluation({.loss = 0.69, .scores = {{&accuracy, 0.5}}, .examples = 4}).empty());
    CHECK(watchdog.on_evaluation({.loss = 0.4, .scores = {{&accuracy, 0.9}}, .examples = 200}).empty());
}

}  // namespace
}  // namespace ortrain
