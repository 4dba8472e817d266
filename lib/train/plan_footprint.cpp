#include "train/plan_footprint.h"

#include "engine/buckets.h"
#include "inputs/batch_loader.h"
#include "metrics/scores.h"
#include "train/shortcuts.h"

namespace ortrain {
namespace {

constexpr int64_t mpi_bytes = 32 << 20;

/// MPI sums into room of its own, and a checkpoint joins one weight's shares at a time.
int64_t collective_bytes(const TrainingPlan& plan) {
    if (plan.options().parallel.ranks == 1) return 0;
    int64_t largest = 0;
    for (const Bucket& bucket : buckets_of(plan.programs())) largest = std::max(largest, bucket.bytes);
    return mpi_bytes + 2 * largest;
}

/// Its order, the batches that do not go straight into the arena, and what its metrics keep.
int64_t pass_bytes(const Pass& pass) {
    constexpr int64_t lists_of_rows = 3;          // the pass's, and the sampler's before and after shuffling
    constexpr int64_t copies_of_shared_rows = 3;  // this rank's, all ranks', and those that a part is given
    int64_t all = 0;
    int64_t largest = 0;
    int64_t shared = 0;
    for (const Step* step : pass.steps) {
        int64_t bytes = 0;
        for (const Value input : step->data) bytes += bytes_of(input);
        all += bytes;
        largest = std::max(largest, bytes);
        int64_t rows = 0;
        for (const auto& [own, others] : step->shared) rows += bytes_of(own) + bytes_of(others);
        shared = std::max(shared, rows);
    }
    const int64_t batches = pass.examples.is_synthetic() ? all : gathers_ahead(pass.examples) ? largest : 0;
    const Step* scored = pass.work == Work::Evaluate ? pass.steps.front() : nullptr;
    const int64_t kept = scored ? Scores(scored->heads, scored->answers).bytes_per_example() : 0;
    return (lists_of_rows * size_of(DType::I64) + kept) * std::ssize(pass.examples.rows) + batches +
           copies_of_shared_rows * shared;
}

/// What reading takes beyond that is gone before the arena comes.
int64_t data_bytes(const TrainingPlan& plan, int64_t arena_bytes) {
    int64_t bytes = 0;
    int64_t loading = 0;
    for (const Pass* pass : plan.passes()) bytes += pass_bytes(*pass) + frozen_bytes(*pass);
    for (const auto* pass : {&plan.training(), &plan.inference()}) {
        if (!*pass) continue;
        const std::optional<Dataset>& data = (*pass)->examples.data;
        if (!data || (pass == &plan.inference() && plan.options().validation_split)) continue;
        bytes += data->resident_bytes();
        loading = std::max(loading, data->loading_bytes());
    }
    return bytes + std::max<int64_t>(loading - arena_bytes, 0);
}

/// Of a device. Training keeps its buffer through validation.
int64_t staging_bytes(const TrainingPlan& plan) {
    int64_t bytes = 0;
    for (const Pass* pass : plan.passes()) bytes += pass->frozen ? 0 : Prefetcher::bytes_for(*pass);
    return bytes;
}

}  // namespace

Footprint footprint_of(const TrainingPlan& plan) {
    Footprint footprint = footprint_of(plan.programs(), plan.options().provider.threads);
    if (!plan.programs().provider()->is_host()) {
        footprint.data = staging_bytes(plan);
        return footprint;
    }
    footprint.data = data_bytes(plan, footprint.arena);
    footprint.process += collective_bytes(plan);
    // The record, which holds a whole tokenizer, is copied on its way into the trained model.
    constexpr int64_t copies_of_record = 4;
    if (plan.training())
        footprint.model += copies_of_record * std::ssize(plan.options().format.preprocessing);
    return footprint;
}

}  // namespace ortrain
