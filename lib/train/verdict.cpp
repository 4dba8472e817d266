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
        step.step, step.nan_source.empty() ? "" : step.nan_source + "; ",
        step.step == 1 ? "no weight has changed yet, so check the scale of the data, and any --precision"
                       : "try a lower --lr");
}

void check_learnt(const TrainState& state, const RunReport& report, bool had_loss) {
    const auto fail = [](std::string_view why) {
        return over_limit("no weight could change, so no model is written: {}", why);
    };
    if (report.skipped_steps == report.last.step) {
        throw fail(
            "every step overflowed float16 while the loss scale came down; give the run more --steps, or use "
            "--precision bf16");
    }
    if (report.recipe.schedule.peak == 0) return;  // asked for, as to renew running statistics
    if (!had_loss && state.programs().task().spans_batch())
        throw fail(
            "the loss was 0 at every step; it compares the examples of a batch, so raise --batch-size");
    if (!had_loss)
        throw fail("the loss was 0 at every step; check that the data has labels that are not ignored");
    const auto& stored = state.programs().task().model.graph().initializers;
    const auto moved = [&](const std::string& name) { return has_moved(state.state(name), stored.at(name)); };
    if (std::ranges::none_of(state.changed_names(), moved))
        throw fail(
            "the gradients were zero, or every update was lost in rounding; raise --lr, or --train other "
            "weights");
}

std::string setback_of(const RunReport& report) {
    if (!report.evaluation_before || !report.evaluation) return {};
    const Evaluation& before = *report.evaluation_before;
    const Evaluation& after = *report.evaluation;
    if (!std::isfinite(after.loss) && std::isfinite(before.loss))
        return "the validation loss is no longer finite; check the model with `eval` before you use it";
    const auto setback = [](std::string_view score) {
        return fmt::format(
            "the model validates worse than before it was trained, by its {}; keep the original, or try a "
            "lower --lr",
            score);
    };
    const std::optional<double> accuracy = after.score("perplexity") ? std::nullopt : after.score("accuracy");
    if (!accuracy) return after.loss <= before.loss ? "" : setback("loss");
    // Where the loss has fallen, a few examples prove nothing.
    const double noise = after.loss < before.loss ? 1 / std::sqrt(after.examples) : 0;
    return *accuracy + noise >= before.score("accuracy") ? "" : setback("accuracy");
}

}  // namespace ortrain
