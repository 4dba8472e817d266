#include "train/training_plan.h"

#include "data/preprocessing.h"
#include "engine/options.h"
#include "inputs/divided_batch.h"
#include "inputs/reading.h"
#include "train/shortcuts.h"

namespace ortrain {
namespace {

void check_validation(const PlanOptions& options) {
    const bool own_data = !options.validation_data.empty();
    if (own_data && options.validation_split)
        throw bad_input("--val-data and --val-split exclude each other; give one");
    if (options.data.empty() && (own_data || options.validation_split))
        throw bad_input("there is nothing to validate without training data; add --data");
}

/// The windows on one record stay together, since they overlap and are scored as one.
RowSplit split_records(const Dataset& data, double fraction, uint64_t seed) {
    if (data.split()) return *data.split();
    const Rows held_out = split_rows(data.record_of(data.examples() - 1) + 1, fraction, seed).validation;
    RowSplit split;
    for (int64_t row = 0; row < data.examples(); ++row)
        (std::ranges::binary_search(held_out, data.record_of(row)) ? split.validation : split.training)
            .push_back(row);
    return split;
}

/// For an epoch. A published text model takes only small steps, so it needs enough of them. Dense labels make
/// a small batch's gradient nearly as good as a large one's, so more steps are all gain.
int64_t steps_wanted(const Task& task, const DataOptions& format) {
    if (task.has_dense_labels()) return 100;
    const bool is_published = !task.source.folder.empty();
    return is_published && !task.spans_batch() && Preprocessing::parse(format.preprocessing).text ? 30 : 0;
}

void choose_smaller_batch(Examples& training, const PlanOptions& options, const Log& log) {
    constexpr int64_t least_examples = 8;
    BatchSize& batch = training.batch;
    if (options.sizes.batch_size || options.largest_batch || batch.fixed ||
        batch.examples != default_batch_size)
        return;
    const int64_t steps = steps_wanted(*training.task, options.format);
    while (batch.examples / 2 >= std::max(least_examples, batch.parts) &&
           std::ssize(training.rows) < steps * batch.examples)
        batch.examples /= 2;
    if (batch.examples < default_batch_size)
        log.note(fmt::format("with so few examples, a batch has {}; --batch-size sets that", batch.examples));
}

/// Of the first rank, which never goes without.
BatchSpec largest_spec(Pass pass) {
    pass.division.rank = 0;
    const DividedBatch largest = pass.sampler().shapes().front();
    return pass.spec_of(largest.parts.front(), largest);
}

}  // namespace

void declare_machine_options(OptionSet& options, PlanOptions& plan) {
    declare(options, plan.provider);
    // clang-format off
    options.add("Machine", {
        single("--align", "N", "The alignment of every buffer, a power of two. Default: 256", plan.alignment, byte_size, Match::Ranks),
        single("--max-memory", "SIZE", "Trade time for memory to stay within it", plan.max_memory, byte_size),
    });
    // clang-format on
}

TrainingPlan::TrainingPlan(const Task& task, const PlanOptions& options) : options_(options) {
    step_options().check(task);
    options_.sizes.parts = checked_multiply(options.parallel.ranks, options.accumulated);
    options_.format.threads = options.provider.threads;
    options_.format.validation_split = options.validation_split;
    check_sizes(task, options.sizes);
    check_sizes(task, task.settings.default_sizes);
}

StepOptions TrainingPlan::step_options() const {
    return {options_.optimizer, options_.parallel, options_.accumulated > 1, options_.alignment,
            options_.provider.threads};
}

TrainingPlan TrainingPlan::for_training(const TaskPtr& task, const PlanOptions& options, const Log& log) {
    check_validation(options);
    TrainingPlan plan(*task, options);
    if (options.data.empty()) {
        plan.build(Examples::synthetic(task, plan.options_.sizes, log), std::nullopt, Work::Evaluate, log);
        return plan;
    }
    ExampleReader reader(task, plan.options_.sizes, plan.options_.format);
    Examples training = reader.read(options.data, DataUse::Training, log);
    std::optional<Examples> held_out;
    if (options.validation_split) {
        RowSplit split = split_records(*training.data, *options.validation_split, options.seed);
        held_out = training;
        held_out->rows = std::move(split.validation);
        training.rows = std::move(split.training);
    } else if (!options.validation_data.empty()) {
        held_out = reader.read(options.validation_data, DataUse::HeldOut, log);
    }
    plan.options_.format.preprocessing = reader.preprocessing();
    choose_smaller_batch(training, plan.options_, log);
    plan.build(std::move(training), std::move(held_out), Work::Evaluate, log);
    return plan;
}

TrainingPlan TrainingPlan::for_inference(const TaskPtr& task, Work work, const PlanOptions& options,
                                         const Log& log) {
    TrainingPlan plan(*task, options);
    ExampleReader reader(task, plan.options_.sizes, plan.options_.format, work == Work::Evaluate);
    Examples examples = reader.read(options.data, DataUse::HeldOut, log);
    plan.options_.format.preprocessing = reader.preprocessing();
    plan.build(std::nullopt, std::move(examples), work, log);
    return plan;
}

TrainingPlan TrainingPlan::for_prediction(Examples examples, PlanOptions options) {
    options.parallel = {};
    options.accumulated = examples.batch.parts = 1;
    examples.has_loss = false;
    TrainingPlan plan(*examples.task, options);
    plan.build(std::nullopt, std::move(examples), Work::Predict, {});
    return plan;
}

std::vector<std::filesystem::path> TrainingPlan::files() const {
    std::vector<std::filesystem::path> files{task().path, options_.data, options_.validation_data,
                                             options_.format.tokenizer};
    for (const Model& model : task().models()) std::ranges::copy(model.files(), back_inserter(files));
    return files;
}

TrainingPlan TrainingPlan::with_batch(int64_t batch_size, int64_t accumulated, int rank) const {
    PlanOptions options = options_;
    options.parallel.rank = rank;
    options.accumulated = accumulated;
    TrainingPlan plan(task(), options);
    Examples training = training_->examples;
    training.batch.examples = batch_size;
    training.batch.parts = plan.options_.sizes.parts;
    plan.build(std::move(training), inference_ ? std::optional(inference_->examples) : std::nullopt,
               Work::Evaluate, {});
    return plan;
}

std::vector<const Pass*> TrainingPlan::passes() const {
    std::vector<const Pass*> all;
    for (const std::optional<Pass>* pass : {&training_, &inference_}) {
        if (*pass) all.push_back(&**pass);
        if (*pass && (*pass)->frozen) all.push_back((*pass)->frozen.get());
    }
    return all;
}

bool TrainingPlan::packs_tokens() const { return std::ranges::any_of(passes(), &Pass::packs_tokens); }

bool TrainingPlan::runs_frozen_layers_once() const {
    return std::ranges::any_of(passes(), [](const Pass* pass) { return pass->frozen != nullptr; });
}

TrainingPlan TrainingPlan::without(bool Shortcuts::* shortcut) const {
    TrainingPlan plan = *this;
    plan.options_.shortcuts.*shortcut = false;
    return plan.with_batch(training_->examples.batch.examples, options_.accumulated, options_.parallel.rank);
}

/// `work` is that on the held-out examples.
void TrainingPlan::build(std::optional<Examples> training, std::optional<Examples> held_out, Work work,
                         const Log& log) {
    programs_ = std::make_shared<ProgramCache>((training ? training : held_out)->task, step_options(),
                                               open_provider(options_.provider));
    if (training) training_ = plan_training(std::move(*training), log);
    if (training_ && held_out) {
        // Each rank takes whole batches: of the size that it trains on, unless the loss depends on the size.
        const BatchSize& batch = training_->examples.batch;
        held_out->batch.examples =
            task().spans_batch() && !batch.fixed ? batch.examples : batch.largest_part();
        held_out->batch.parts = 1;
    }
    if (held_out) inference_ = plan_inference(std::move(*held_out), work, log);
    programs_->compile();
    std::ranges::for_each(programs_->provider()->take_warnings(), log.warn);
}

Pass TrainingPlan::plan_training(Examples examples, const Log& log) {
    check_divisible(examples);
    examples.check_remainder(log);
    if (const BatchSize& batch = examples.batch; batch.fixed && batch.parts > 1) {
        log.warn(fmt::format(
            "the model fixes its batch at {}, so the {} parts of ranks and --accumulate make a batch of {}",
            batch.largest_part(), batch.parts, batch.examples));
    }
    const Division division{options_.parallel.rank, options_.parallel.ranks, options_.accumulated};
    Pass pass{std::move(examples), division, division.accumulated > 1 ? Work::Accumulate : Work::Train};
    const RowMarker mark_rows = std::bind_front(mark_named_rows, std::cref(pass.examples));
    const bool skips_rows = options_.shortcuts.skips_unused_rows && pass.examples.data;
    programs_->begin(largest_spec(pass), pass.work, log, skips_rows ? mark_rows : nullptr);
    add_steps(pass);
    return pass;
}

Pass TrainingPlan::plan_inference(Examples examples, Work work, const Log& log) {
    Pass pass = pass_through(std::move(examples), work);
    if (!training_) programs_->begin(largest_spec(pass), work, log);
    add_steps(pass);
    return pass;
}

/// Every rank has to run them on all examples, since it may be dealt any.
bool TrainingPlan::repays_running_frozen_layers_once(const Pass& pass) const {
    const bool trains = differentiates(pass.work);
    if (!options_.shortcuts.runs_frozen_layers_once || !pass.examples.data || (!trains && !training_))
        return false;
    if (trains && (options_.format.augmentation.any() || pass.examples.data->is_random())) return false;
    const int64_t per_epoch = (trains ? pass : *training_).examples.batches_per_epoch();
    const int64_t by_steps = options_.steps ? *options_.steps / per_epoch : options_.epochs.value_or(1);
    return std::min(by_steps, options_.epochs.value_or(by_steps)) >= 2 * options_.parallel.ranks;
}

void TrainingPlan::add_steps(Pass& pass) {
    constexpr int64_t usual_room = int64_t{1} << 30;
    const bool may_pack = options_.shortcuts.packs_tokens;
    if (repays_running_frozen_layers_once(pass) &&
        add_steps_after_frozen_layers(pass, *programs_, options_.max_memory.value_or(usual_room), may_pack))
        return;
    add_whole_steps(pass, *programs_, may_pack);
}

}  // namespace ortrain
