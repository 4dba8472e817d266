#pragma once

#include "data/sampler.h"
#include "engine/program_cache.h"
#include "inputs/examples.h"

namespace ortrain {

/// One trip through some examples.
struct Pass {
    Examples examples;
    Division division;
    Work work = Work::Train;  ///< on each part
    int64_t fillers = 0;  ///< copies of the last example, which fill the last batch of a model that fixes it
    std::vector<const Step*> steps;  ///< for each part of each shape of batch, the largest first

    Padding padding = Padding::Fine;
    bool packs_tokens = false;
    double fill = 1;  ///< the share of its padded tokens that packing leaves, by a sample

    /// Where the frozen layers run once: the pass that runs them, and what they give for each example.
    std::shared_ptr<const Pass> frozen;
    std::vector<FrozenOutput> frozen_outputs;

    /// With a seed it shuffles and augments.
    BatchSampler sampler(std::optional<uint64_t> seed = {}) const {
        return {examples.data ? &*examples.data : nullptr,
                examples.rows,
                examples.batch.examples,
                examples.batch.fixed ? Remainder::LeftOut : Remainder::ShortLastBatch,
                division,
                seed,
                padding};
    }

    /// Of each part of each shape of batch, the largest first.
    std::vector<BatchSpec> specs() const {
        std::vector<BatchSpec> all;
        for (const DividedBatch& batch : sampler().shapes()) {
            for (const Part& part : batch.parts) all.push_back(spec_of(part, batch));
        }
        return all;
    }

    BatchSpec spec_of(const Part& part, const DividedBatch& batch) const {
        BatchSpec spec = examples.spec_for(part.examples, part.lengths);
        if (division.parts() > 1) spec.first_example = part.first;
        if (examples.task->spans_batch()) spec.other_examples = batch.examples - part.examples;
        if (packs_tokens) spec.halvings = 0;
        spec.reads_frozen = frozen != nullptr;
        return spec;
    }
};

/// Once through all of them, in whole batches.
inline Pass pass_through(Examples examples, Work work) {
    const int64_t rows = std::ssize(examples.rows);
    const int64_t fillers =
        examples.batch.fixed ? divide_up(rows, examples.batch.examples) * examples.batch.examples - rows : 0;
    examples.rows.resize(rows + fillers, int64_t{examples.rows.back()});
    return {std::move(examples), {}, work, fillers};
}

}  // namespace ortrain
