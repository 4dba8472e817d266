#include "train/job.h"

#include "train/footprint.h"
#include "train/memory_budget.h"
#include "train/provenance.h"

namespace ortrain {
namespace {

void check_validation(const JobOptions& options) {
    const bool own_data = !options.validation_data.empty();
    if (own_data && options.validation_split)
        throw bad_input("--val-data and --val-split exclude each other; give one");
    if (options.data.empty() && (own_data || options.validation_split))
        throw bad_input("there is nothing to validate without training data; add --data");
}

BatchSpec spec_of(const Job::Pass& pass, const Part& part) {
    BatchSpec spec = pass.examples.spec_for(part.examples, part.length);
    if (pass.division.parts() > 1) spec.first_example = part.first;
    return spec;
}

/// Of the first rank, which never goes without.
BatchSpec largest_spec(const Job::Pass& pass) {
    const Division first{0, pass.division.ranks, pass.division.accumulated};
    return spec_of(pass, Dealer(pass.examples, first, {}).shapes().front().parts.front());
}

}  // namespace

Job::Job(Task task, const JobOptions& options) : options_(options) {
    const StepOptions steps{options.optimizer, options.parallel, options.accumulated > 1, options.alignment};
    steps_ = std::make_unique<Steps>(std::move(task), steps, open_provider(options.provider));
    options_.sizes.parts = checked_multiply(options.parallel.ranks, options.accumulated);
    options_.format.threads = options.provider.threads;
    check_sizes(this->task(), options.sizes);
    check_sizes(this->task(), this->task().settings.default_sizes);
}

Job Job::for_training(Task task, const JobOptions& options, const Log& log) {
    check_validation(options);
    Job job(std::move(task), options);
    Examples training = options.data.empty() ? Examples::synthetic(job.task(), job.options_.sizes, log)
                                             : job.read({options.data}, log);
    std::optional<Examples> held_out;
    if (options.validation_split) {
        RowSplit split = split_rows(std::ssize(training.rows), *options.validation_split, options.seed);
        held_out = training;
        held_out->rows = std::move(split.validation);
        training.rows = std::move(split.training);
    } else if (!options.validation_data.empty()) {
        held_out =
            job.read({.path = options.validation_data, .use = DataUse::HeldOut, .is_first = false}, log);
    }
    job.build(std::move(training), std::move(held_out), log);
    if (options.largest_batch) job = with_largest_batch(job, log);
    if (!options.max_memory || footprint_of(job).total() <= *options.max_memory) return job;

    job.economise(*options.max_memory);
    check_budget(job, *options.max_memory, log);
    return job;
}

Job Job::for_inference(Task task, Work work, const JobOptions& options, const Log& log) {
    Job job(std::move(task), options);
    job.inference_ = job.plan_inference(
        job.read({options.data, DataUse::HeldOut, work == Work::Evaluate}, log), work, log);
    job.compile(log);
    return job;
}

std::vector<std::filesystem::path> Job::files() const {
    std::vector<std::filesystem::path> files = task().model.files();
    files.insert(files.end(),
                 {task().path, options_.data, options_.validation_data, options_.format.tokenizer});
    return files;
}

Job Job::with_batch_size(int64_t batch_size, int rank) const {
    JobOptions options = options_;
    options.parallel.rank = rank;
    Job job(task(), options);
    Examples training = training_->examples;
    training.batch.examples = batch_size;
    job.build(std::move(training), inference_ ? std::optional(inference_->examples) : std::nullopt, {});
    return job;
}

/// The first data that is read settles how the rest is, unless the model's earlier training did.
Examples Job::read(const ExampleSource& source, const Log& log) {
    std::string& preprocessing = options_.format.preprocessing;
    if (preprocessing.empty()) preprocessing = stored_preprocessing(task());
    return read_examples(task(), options_.sizes, source, options_.format, log);
}

void Job::build(Examples training, std::optional<Examples> held_out, const Log& log) {
    training_ = plan_training(std::move(training), log);
    if (held_out) {
        // Each rank takes whole batches, of the size that it trains on.
        held_out->batch.examples = training_->examples.batch.largest_part();
        held_out->batch.parts = 1;
        inference_ = plan_inference(std::move(*held_out), Work::Evaluate, log);
    }
    compile(log);
}

Job::Pass Job::plan_training(Examples examples, const Log& log) {
    examples.check_remainder(log);
    if (const BatchSize& batch = examples.batch; batch.fixed && batch.parts > 1) {
        log.warn(fmt::format(
            "the model fixes its batch at {}, so the {} parts of ranks and --accumulate make a batch of {}",
            batch.largest_part(), batch.parts, batch.examples));
    }
    const Division division{options_.parallel.rank, options_.parallel.ranks, options_.accumulated};
    Pass pass{std::move(examples), division, division.accumulated > 1 ? Work::Accumulate : Work::Train};
    steps_->settle(largest_spec(pass), true, log);
    add_steps(pass);
    return pass;
}

Job::Pass Job::plan_inference(Examples examples, Work work, const Log& log) {
    const int64_t rows = std::ssize(examples.rows);
    const int64_t fillers =
        examples.batch.fixed ? divide_up(rows, examples.batch.examples) * examples.batch.examples - rows : 0;
    examples.rows.resize(rows + fillers, int64_t{examples.rows.back()});
    Pass pass{std::move(examples), {}, work, fillers};
    if (!training_) steps_->settle(largest_spec(pass), false, work == Work::Predict ? Log() : log);
    add_steps(pass);
    return pass;
}

void Job::add_steps(Pass& pass) {
    for (const Deal& deal : Dealer(pass.examples, pass.division, {}).shapes()) {
        for (const Part& part : deal.parts) {
            const auto add = [&](Work work) {
                pass.steps[{work, part.first, part.examples, part.length}] =
                    &steps_->add(work, spec_of(pass, part));
            };
            add(pass.work);
            if (pass.division.parts() > 1) add(Work::Count);
        }
        if (deal.parts.empty() || pass.work == Work::Accumulate)
            pass.steps[{Work::Update, 0, 0, 0}] = &steps_->add(Work::Update);
    }
}

void Job::compile(const Log& log) {
    steps_->compile();
    for (const std::string& warning : steps_->provider()->take_warnings()) log.warn(warning);
}

/// Steps take turns in the arena. But a step that grows longer leaves the others less, so they get a second
/// turn.
void Job::economise(int64_t max_memory) {
    const std::deque<Step>& steps = steps_->all();
    for (size_t turn = 0; turn < 2 * steps.size() - 1; ++turn) {
        const Step& step = steps[turn % steps.size()];
        const Excess excess = excess_in_place_of(step, footprint_of(*this), max_memory);
        if (excess(*step.executable) > 0) steps_->economise(step, excess);
    }
}

}  // namespace ortrain
