#include "train/verdict.h"

#include <cmath>

namespace ortrain {
namespace {

/// Whether the trained weights, rounded to the type that the file stores, are no longer the file's.
bool has_moved(const Tensor& trained, const Tensor& stored) {
    constexpr int64_t elements_between_evictions = 1 << 18;
    Tensor rounded(stored.dtype(), {});
    int64_t i = 0;
    for (; i < stored.size(); ++i) {
        rounded.set_number(0, trained.number(i));
        if (rounded.number() != stored.number(i)) break;
        if (i % elements_between_evictions == 0) stored.evict();
    }
    stored.evict();
    return i < stored.size();
}

}  // namespace

void check_step(const StepReport& step) {
    if (step.skipped && *step.loss_scale < 0x1p-24) {
        throw over_limit(
            "the gradients overflow float16 at every scale up to step {}, so no model is written; use "
            "--precision bf16",
            step.step);
    }
    if (std::isfinite(step.loss)) return;
    throw over_limit(
        "the loss is {} at step {}, so no model is written; {}{}", std::isnan(step.loss) ? "NaN" : "infinite",
        step.step, step.culprit.empty() ? "" : step.culprit + "; ",
        step.step == 1 ? "no weight has changed yet, so check the scale of the data, and any --precision"
                       : "try a lower --lr");
}

void check_learnt(const Session& session, const RunReport& report, bool had_loss) {
    const auto fail = [](std::string_view why) {
        return over_limit("no weight could change, so no model is written: {}", why);
    };
    if (report.skipped_steps == report.last.step) {
        throw fail(
            "every step overflowed float16 while the loss scale came down; give the run more --steps, or use "
            "--precision bf16");
    }
    if (report.recipe.schedule.peak == 0) return;  // asked for, as to renew running statistics
    if (!had_loss)
        throw fail("the loss was 0 at every step; check that the data has labels that are not ignored");
    const auto& stored = session.steps().task().model.graph().initializers;
    const auto moved = [&](const std::string& name) {
        return has_moved(session.state(name), stored.at(name));
    };
    if (std::ranges::none_of(session.changed_names(), moved))
        throw fail(
            "the gradients were zero, or every update was lost in rounding; raise --lr, or --train other "
            "weights");
}

std::string setback_of(const RunReport& report) {
    if (!report.evaluation_before || !report.evaluation) return {};
    const Evaluation& before = *report.evaluation_before;
    const Evaluation& after = *report.evaluation;
    if (after.accuracy && !after.perplexity ? *after.accuracy >= *before.accuracy : after.loss <= before.loss)
        return {};
    return "the model validates worse than before it was trained; keep the original, or try a lower --lr";
}

}  // namespace ortrain
