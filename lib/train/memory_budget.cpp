#include "train/memory_budget.h"

#include <fmt/ranges.h>

#include "base/machine.h"
#include "train/plan_footprint.h"

namespace ortrain {
namespace {

constexpr int64_t most_synthetic_examples = 1 << 20;

std::optional<int64_t> room_for(const TrainingPlan& plan) {
    Provider& provider = *plan.programs().provider();
    if (provider.is_host()) return memory_limit();
    const std::optional<int64_t> free = provider.free_bytes();
    return free ? std::optional(*free + provider.overhead_bytes()) : std::nullopt;
}

/// Up to `most`, or 0 if none does. Memory is taken to grow with the batch. Every rank asks for the first,
/// whose share is the largest, so that all get one answer.
int64_t largest_batch_within(const TrainingPlan& plan, int64_t bytes, int64_t most) {
    const BatchSize& batch = plan.training()->examples.batch;
    const auto fits = [&](int64_t size) {
        return footprint_of(plan.with_batch(size, plan.options().accumulated, 0)).total() <= bytes;
    };
    if (batch.fixed) return batch.examples <= most && fits(batch.examples) ? batch.examples : 0;

    int64_t fitting = 0;
    int64_t too_large = most + 1;
    while (fitting + 1 < too_large) {
        const int64_t size = std::min(std::max<int64_t>(2 * fitting, 1), (fitting + too_large) / 2);
        (fits(size) ? fitting : too_large) = size;
    }
    return fitting;
}

std::string other_remedy(const TrainingPlan& plan, int64_t bytes) {
    const int64_t batch =
        largest_batch_within(plan, bytes, plan.training()->examples.batch_sizes().front() - 1);
    return batch > 0 ? fmt::format("use --batch-size {}, the largest that fits at full speed", batch)
                     : "freeze parameters, since no batch size fits at full speed";
}

std::string describe_economy(const Step& step, int64_t max_memory) {
    Names means;
    if (step.micro_batches > 1) means.push_back(fmt::format("runs in {} micro-batches", step.micro_batches));
    if (step.recomputed > 0)
        means.push_back(fmt::format("recomputes {}", counted(step.recomputed, "tensor")));
    return fmt::format("to fit in {}, a step {}, for an estimated {:.0f}% more time",
                       format_bytes(max_memory), fmt::join(means, " and "),
                       100 * std::max(step.slowdown - 1, 0.0));
}

/// Without the steps that only validate, which can be made small at little cost.
int64_t training_bytes(const TrainingPlan& plan) {
    int64_t arena = 0;
    for (const Step& step : plan.programs().all()) {
        if (step.work != Work::Evaluate) arena = std::max(arena, step.executable->plan().arena_bytes);
    }
    const Footprint footprint = footprint_of(plan);
    return footprint.total() - footprint.arena + arena;
}

/// A loss that compares examples keeps a step from running in micro-batches, since each one's backward pass
/// needs all the forward passes. Accumulated parts can tell each other what they need. Batch norms would see
/// the parts, so they keep the batch whole.
TrainingPlan in_parts_that_fit(TrainingPlan plan, int64_t max_memory, const Log& log) {
    const BatchSize batch = plan.training()->examples.batch;
    if (!plan.task().spans_batch() || batch.fixed || !plan.programs().recipe().statistics.empty())
        return plan;
    const int rank = plan.options().parallel.rank;
    const int64_t given = plan.options().accumulated;
    const int64_t most =
        divide_up(plan.training()->examples.batch_sizes().front(), plan.options().parallel.ranks);
    // Every rank goes by the first, whose share is the largest, so that all get one answer.
    TrainingPlan first = rank == 0 ? plan : plan.with_batch(batch.examples, given, 0);
    int64_t parts = given;
    while (training_bytes(first) > max_memory && parts < most) {
        parts = std::min(2 * parts, most);
        first = plan.with_batch(batch.examples, parts, 0);
    }
    if (parts == given) return plan;
    log.note(fmt::format("to fit in {}, this is as with --accumulate {}", format_bytes(max_memory), parts));
    return rank == 0 ? first : plan.with_batch(batch.examples, parts, rank);
}

/// Steps take turns in the arena. But a step that grows longer leaves the others less, so they get a second
/// turn.
void economise(const TrainingPlan& plan, int64_t max_memory) {
    const std::deque<Step>& steps = plan.programs().all();
    for (size_t turn = 0; turn < 2 * steps.size() - 1; ++turn) {
        const Step& step = steps[turn % steps.size()];
        const Excess excess = excess_in_place_of(step, footprint_of(plan), max_memory);
        // A list of tokens cannot be cut into micro-batches.
        if (excess(*step.executable) > 0)
            plan.shared_programs()->economise(step, excess, !plan.packs_tokens());
    }
}

/// Whether recomputation alone has made the packed steps fit, for less time than the padding would take.
bool packing_still_pays(const TrainingPlan& plan, int64_t max_memory) {
    return footprint_of(plan).total() <= max_memory && plan.main_step().slowdown * plan.training()->fill <= 1;
}

void check_budget(const TrainingPlan& plan, int64_t max_memory, const Log& log) {
    if (const int64_t least = footprint_of(plan).total(); least > max_memory) {
        throw over_limit(
            "the run needs at least {} ({} bytes), but --max-memory is {}; allow that much, or {}{}",
            format_bytes(least), least, format_bytes(max_memory), other_remedy(plan, max_memory),
            plan.main_step().batch_size % 4 == 0
                ? ""
                : ". Micro-batches must divide the batch, so a rounder one may need less");
    }
    const Step& step = plan.main_step();
    if (step.micro_batches > 1 || step.recomputed > 0) log.note(describe_economy(step, max_memory));
}

TrainingPlan with_largest_batch(const TrainingPlan& plan, const Log& log) {
    // The rest of the system needs some of a machine.
    const std::optional<int64_t> budget = plan.options().max_memory;
    const int64_t bytes = budget ? *budget : room_for(plan).value_or(0) / 10 * 9;

    if (bytes == 0)
        throw bad_input("--batch-size max cannot tell how much memory there is; add --max-memory");
    if (choose_batch_size(plan.task(), plan.options().sizes, 0).examples !=
        choose_batch_size(plan.task(), {.parts = plan.options().sizes.parts}, 0).examples) {
        throw bad_input("--batch-size is max, but --dim or --shape gives the batch too; leave one out");
    }
    const Examples& examples = plan.training()->examples;
    const int64_t size = largest_batch_within(
        plan, bytes, examples.is_synthetic() ? most_synthetic_examples : std::ssize(examples.rows));
    if (size == 0)
        throw over_limit("no batch size fits in {}; allow more with --max-memory, or freeze parameters",
                         format_bytes(bytes));
    log.note(fmt::format("--batch-size max is {}, in {}", size, format_bytes(bytes)));
    return plan.with_batch(size, plan.options().accumulated, plan.options().parallel.rank);
}

}  // namespace

TrainingPlan within_budget(TrainingPlan plan, const Log& log) {
    if (plan.options().largest_batch) plan = with_largest_batch(plan, log);
    const std::optional<int64_t> max_memory = plan.options().max_memory;
    if (plan.runs_frozen_layers_once()) {
        const std::optional<int64_t> room = max_memory ? max_memory : room_for(plan);
        if (room && footprint_of(plan).total() > *room)
            plan = plan.without(&Shortcuts::runs_frozen_layers_once);
    }
    if (!max_memory) return plan;
    plan = in_parts_that_fit(std::move(plan), *max_memory, log);
    if (footprint_of(plan).total() <= *max_memory) return plan;
    economise(plan, *max_memory);
    if (plan.packs_tokens() && !packing_still_pays(plan, *max_memory)) {
        plan = plan.without(&Shortcuts::packs_tokens);
        economise(plan, *max_memory);
    }
    check_budget(plan, *max_memory, log);
    return plan;
}

void check_machine(const TrainingPlan& plan) {
    const int64_t needed = footprint_of(plan).total();
    const std::optional<int64_t> limit = room_for(plan);
    if (!limit || needed <= *limit) return;
    throw over_limit(
        "the run needs {} ({} bytes), but this {} allows {}; give --max-memory to trade time for "
        "memory, or {}",
        format_bytes(needed), needed, plan.programs().provider()->is_host() ? "machine" : "device",
        format_bytes(*limit), other_remedy(plan, *limit));
}

}  // namespace ortrain
