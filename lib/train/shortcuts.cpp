#include "train/shortcuts.h"

#include <numeric>

#include "inputs/batch_loader.h"

namespace ortrain {
namespace {

constexpr int64_t most_sampled_batches = 24;

/// Gathering and scattering at either end of the list must not eat the gain.
constexpr double most_fill = 0.9;

/// What some batches of a pass came to, when packed.
struct Sample {
    double tokens = 0;
    double padded_tokens = 0;  ///< in the fine buckets
    std::map<BatchSpec, std::vector<int>> halvings;
};

double total_of(const Lengths& lengths) {
    return lengths.empty() ? 1 : static_cast<double>(std::reduce(lengths.begin(), lengths.end()));
}

Sample sample_of(const Pass& padded, const Pass& packed, ProgramCache& programs) {
    const auto seed = differentiates(padded.work) ? std::optional<uint64_t>(0) : std::nullopt;
    BatchSampler fine = padded.sampler(seed);
    BatchSampler coarse = packed.sampler(seed);
    BatchLoader loader(packed, *programs.provider(), seed);
    const int64_t batches = padded.examples.batches_per_epoch();
    const int64_t count = std::min(batches, most_sampled_batches);
    Sample sample;
    for (int64_t i = 0; i < count; ++i) {
        const int64_t batch = i * batches / count;
        for (const Feed& part : loader.at(batch, std::nullopt).parts) {
            const Surveyor* surveyor = programs.surveyor(packed.work, part.spec);
            const auto tokens = surveyor ? std::optional(surveyor->survey(part)) : std::nullopt;
            sample.tokens += (tokens ? tokens->fill() : 1) * part.spec.examples *
                             total_of(coarse.at(batch).parts.front().lengths);
            sample.padded_tokens += part.spec.examples * total_of(fine.at(batch).parts.front().lengths);
            if (tokens) sample.halvings[part.spec].push_back(tokens->halvings());
        }
    }
    return sample;
}

/// Returns the smaller lists that deserve a program: for each shape, that which half of its batches fit.
std::vector<BatchSpec> choose_packing(Pass& pass, ProgramCache& programs) {
    Pass packed = pass;
    packed.padding = Padding::Coarse;
    packed.packs_tokens = true;
    const std::vector<BatchSpec> specs = packed.specs();
    if (!pass.examples.data || specs.empty() || !programs.surveyor(pass.work, specs.front())) return {};
    Sample sample = sample_of(pass, packed, programs);
    const bool has_fewer_programs = specs.size() < pass.specs().size();
    if (sample.tokens > (has_fewer_programs ? 1 : most_fill) * sample.padded_tokens) return {};

    pass = std::move(packed);
    pass.fill = sample.tokens / sample.padded_tokens;
    std::vector<BatchSpec> smaller;
    for (auto& [spec, halvings] : sample.halvings) {
        std::ranges::sort(halvings);
        if (const int median = halvings[halvings.size() / 2]; median > 0)
            smaller.emplace_back(spec).halvings = median;
    }
    return smaller;
}

void add_steps(Pass& pass, ProgramCache& programs, const std::vector<BatchSpec>& smaller = {}) {
    const auto add = [&](const BatchSpec& spec) {
        pass.steps.push_back(&programs.add(pass.work, spec));
        if (pass.division.parts() > 1) programs.add(Work::Count, spec);
    };
    for (const DividedBatch& batch : pass.sampler().shapes()) {
        for (const Part& part : batch.parts) add(pass.spec_of(part, batch));
        if (batch.parts.empty() || pass.work == Work::Accumulate) programs.add(Work::Update);
    }
    std::ranges::for_each(smaller, add);
}

Pass frozen_pass_of(const Pass& pass) {
    Examples examples = pass.examples;
    examples.batch.examples = examples.batch.largest_part();
    examples.batch.parts = 1;
    return pass_through(std::move(examples),
                        differentiates(pass.work) ? Work::FrozenForTraining : Work::FrozenForEvaluation);
}

}  // namespace

void add_whole_steps(Pass& pass, ProgramCache& programs, bool may_pack) {
    const std::vector<BatchSpec> smaller =
        may_pack ? choose_packing(pass, programs) : std::vector<BatchSpec>();
    add_steps(pass, programs, smaller);
}

bool add_steps_after_frozen_layers(Pass& pass, ProgramCache& programs, int64_t room, bool may_pack) {
    Pass rest = pass;
    const std::vector<BatchSpec> specs = rest.specs();
    if (specs.empty()) return false;
    rest.frozen_outputs = programs.frozen_outputs(rest.work, specs.front());
    if (rest.frozen_outputs.empty() || frozen_bytes(rest) > room) return false;

    Pass frozen = frozen_pass_of(pass);
    const std::vector<BatchSpec> smaller =
        may_pack ? choose_packing(frozen, programs) : std::vector<BatchSpec>();
    rest.padding = frozen.padding;
    for (const Pass* each : {&rest, &frozen}) {
        for (const BatchSpec& spec : each->specs()) {
            if (programs.frozen_outputs(each->work, spec) != rest.frozen_outputs) return false;
        }
    }
    const auto kept = std::make_shared<Pass>(std::move(frozen));
    rest.frozen = kept;
    pass = std::move(rest);
    add_steps(pass, programs);
    add_steps(*kept, programs, smaller);
    return true;
}

int64_t frozen_bytes(const Pass& pass) {
    int64_t bytes = 0;
    for (const FrozenOutput& output : pass.frozen_outputs) bytes += output.bytes;
    return checked_multiply(bytes, std::ssize(pass.examples.rows));
}

}  // namespace ortrain
