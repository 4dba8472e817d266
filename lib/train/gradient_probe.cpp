#include "train/gradient_probe.h"

#include <cmath>

#include "program/cost.h"

namespace ortrain {

bool can_afford_probe(const Job& job, int64_t steps, World* world) {
    constexpr int64_t many_steps = 16;
    constexpr double quick_seconds = 2;
    double seconds = 0;
    for (const Kernel& kernel : job.main_step().executable->program().kernels)
        seconds += cost_of(kernel).seconds();
    if (world) world->sum({&seconds, 1});
    return steps >= many_steps || seconds * job.options().accumulated < quick_seconds;
}

std::optional<Outcome> probe_gradient(Runner& runner) {
    // Lower than a run's first scale, since each overflow costs a step.
    for (const double loss_scale : {0x1p10, 0x1p4, 0x1p-4, 0x1p-12}) {
        runner.session().progress().scale.value = loss_scale;
        const Outcome outcome = runner.train(1, {});
        if (!std::isfinite(outcome.loss)) break;
        if (!outcome.skipped)
            return std::isfinite(outcome.gradient.norm) ? std::optional(outcome) : std::nullopt;
    }
    return std::nullopt;
}

}  // namespace ortrain
