#include "train/trainer.h"

#include <cmath>
#include <cstring>

#include "base/cancellation.h"
#include "base/file_changes.h"
#include "base/files.h"
#include "checkpoint/whole_state.h"
#include "engine/footprint.h"
#include "engine/nan_source.h"
#include "inputs/batch_loader.h"
#include "ops/sources.h"
#include "train/weights.h"

namespace ortrain {
namespace {

/// A part takes what its loss is divided by as an input, which is how it comes to be scaled.
BatchSpec as_part(BatchSpec spec) {
    spec.first_example = 0;
    return spec;
}

Tensor scaled(const Tensor& tensor, double factor) {
    if (factor == 1) return tensor;
    const Tensor source = tensor.cast(DType::F32);
    Tensor result(DType::F32, tensor.shape());
    std::ranges::transform(source.elements<float>(), result.elements<float>().begin(),
                           [&](float element) { return static_cast<float>(element * factor); });
    return result;
}

int64_t row_bytes(Value rows) { return bytes_of(rows) / rows.dim(0).constant(); }

/// Adds the shared rows that a counting step gave, example by example.
void append_rows(const Step& step, const Executor& executor, std::string& rows) {
    std::vector<Tensor> own;
    for (size_t i = 0; i < step.shared.size(); ++i) own.push_back(executor.read_output(head_port(i, "rows")));
    for (int64_t example = 0; example < step.batch_size; ++example) {
        for (size_t i = 0; i < own.size(); ++i) {
            const int64_t bytes = row_bytes(step.shared[i].own);
            rows += as_text(own[i].bytes().subspan(example * bytes, bytes));
        }
    }
}

/// The same feed, which also writes the rows of the examples outside it. `rows` must outlive it.
Feed with_others(Feed part, const std::string& rows) {
    part.write = [&rows, spec = part.spec, write = part.write](const Step& step, Executor& executor) {
        write(step, executor);
        const int64_t examples = spec.examples + spec.other_examples;
        const int64_t stride = std::ssize(rows) / examples;
        int64_t offset = 0;
        for (const auto& [own, others] : step.shared) {
            const Tensor room = executor.input_room(label_of(others));
            const int64_t bytes = row_bytes(own);
            for (int64_t i = 0; i < spec.other_examples; ++i) {
                const int64_t example = (spec.first_example.value_or(0) + spec.examples + i) % examples;
                std::memcpy(&room.bytes()[i * bytes], &rows[example * stride + offset], bytes);
            }
            executor.write(label_of(others), room);
            offset += bytes;
        }
    };
    return part;
}

void copy_rows(const Tensor& batch, const Rows& rows, const std::string& target, int64_t examples,
               Arrays& all) {
    Extents shape = batch.shape();
    if (rows.size() == 1 && !shape.empty() && shape.front() != 1)
        shape.insert(shape.begin(), 1);  // a whole graph
    if (shape.empty() || shape.front() != std::ssize(rows))
        throw bad_input("'{}' is {} for a batch of {}; choose a --target with the examples on axis 0", target,
                        format_extents(shape), rows.size());
    shape.front() = examples;
    if (!all.contains(target)) all[target] = Tensor(batch.dtype(), shape);
    const Tensor& whole = all.at(target);
    if (whole.shape() != shape)
        throw bad_input("'{}' has another shape for each length of text; choose a --target that is pooled",
                        target);
    const size_t bytes = batch.bytes().size() / rows.size();
    for (size_t i = 0; i < rows.size(); ++i)
        std::ranges::copy(batch.bytes().subspan(i * bytes, bytes), whole.bytes().begin() + rows[i] * bytes);
}

}  // namespace

Trainer::Trainer(const TrainingPlan& plan, Log log, World* world)
    : task_((plan.training() ? plan.training() : plan.inference())->examples.task),
      options_(plan.options()),
      log_(std::move(log)),
      programs_(plan.shared_programs()),
      state_(std::make_unique<TrainState>(*programs_, options_.seed, world)) {}

/// The state is laid out for some batch before any is given. A small one keeps the first arena small.
Trainer::Trainer(const TaskPtr& task, PlanOptions options, Log log)
    : options_(std::move(options)), log_(std::move(log)) {
    constexpr int64_t least_with_statistics = 2;
    StepOptions{options_.optimizer, {}, false, options_.alignment}.check(*task);
    Sizes sizes = options_.sizes;
    check_sizes(*task, sizes);
    check_sizes(*task, task->settings.default_sizes);
    sizes.batch_size = choose_batch_size(*task, sizes, least_with_statistics).examples;
    const Examples typical = Examples::synthetic(task, sizes, {});
    task_ = typical.task;
    typical_ = typical.spec_for(*sizes.batch_size);
    programs_ = compile_typical(std::nullopt);
    state_ = std::make_unique<TrainState>(*programs_, options_.seed);
}

/// With a `part`, they accumulate, and are ready for batches like that.
std::shared_ptr<ProgramCache> Trainer::compile_typical(const std::optional<BatchSpec>& part) const {
    const StepOptions options{options_.optimizer, {}, part.has_value(), options_.alignment};
    const auto programs = std::make_shared<ProgramCache>(task_, options, open_provider(options_.provider));
    programs->begin(typical_, Work::Train, log_);
    programs->add(part ? Work::Update : Work::Train, part ? BatchSpec() : typical_);
    if (part) programs->add(Work::Accumulate, *part);
    programs->add(Work::Evaluate, typical_);
    programs->compile();
    for (const Step& step : programs->all()) hold_to_budget(*programs, step);
    return programs;
}

/// Whole steps use each gradient as it comes, so only those who ask for gradients pay for keeping them.
void Trainer::make_room_for_gradients(const BatchSpec& part) {
    if (programs_->recipe().accumulates) return;
    std::shared_ptr<ProgramCache> programs = compile_typical(part);
    auto state = std::make_unique<TrainState>(*programs, options_.seed);
    for (const StateEntry& entry : state_entries(*programs_)) {
        if (!entry.is_weight() || state_->changed_names().contains(entry.label))
            state->set_state(entry.label, state_->state(entry.label));
    }
    state->progress() = state_->progress();
    state_ = std::move(state);
    programs_ = std::move(programs);
}

void Trainer::hold_to_budget(ProgramCache& programs, const Step& step) const {
    if (!options_.max_memory) return;
    const Excess excess =
        excess_in_place_of(step, footprint_of(programs, options_.provider.threads), *options_.max_memory);
    if (excess(*step.executable) > 0) programs.economise(step, excess, true);
    if (const int64_t over = excess(*step.executable); over > 0) {
        throw over_limit(
            "a batch of {} needs at least {}, but max-memory is {}; allow that much, or make it smaller",
            step.batch_size, format_bytes(*options_.max_memory + over), format_bytes(*options_.max_memory));
    }
}

const Step& Trainer::step_for(Work work, const BatchSpec& spec) {
    const Step& step = programs_->add(work, spec);
    if (step.executable) return step;
    try {
        programs_->compile();
        hold_to_budget(*programs_, step);
    } catch (...) {
        programs_->remove_last();
        throw;
    }
    std::ranges::for_each(programs_->provider()->take_warnings(), log_.warn);
    return step;
}

/// A device chooses its kernels when a program first runs, and any step may be the first of its shape.
Outcome Trainer::execute(const Step& step, const Controls& controls) {
    const Outcome outcome = state_->run(step, controls);
    std::ranges::for_each(programs_->provider()->take_warnings(), log_.warn);
    return outcome;
}

void Trainer::restart() {
    World* const world = state_->world();
    state_.reset();  // or there would be two arenas
    state_ = std::make_unique<TrainState>(*programs_, options_.seed, world);
    gradients_wait_ = false;
}

/// Always in the same batches, so that a resumed run gets the same bits.
bool Trainer::run_frozen_layers(const TrainingPlan& plan, const std::function<bool()>& should_stop) {
    for (const Pass* pass : plan.passes()) {
        if (!pass->frozen) continue;
        FrozenStore& store =
            (differentiates(pass->work) ? frozen_for_training_ : frozen_for_evaluation_).emplace(*pass);
        BatchLoader loader(*pass->frozen, *programs_->provider(), std::nullopt);
        const int64_t batches = pass->frozen->examples.batches_per_epoch();
        for (int64_t batch = 0; batch < batches; ++batch) {
            if (should_stop()) return false;
            const Feed feed =
                loader.at(batch, batch + 1 < batches ? std::optional(batch + 1) : std::nullopt).parts.front();
            store.keep(feed.rows, run(pass->frozen->work, feed));
            check_mapped_files();
        }
    }
    return true;
}

/// With all that a shortcut's step takes beside the data. Tokens go into the least room that has a program.
Feed Trainer::completed(Work work, const Feed& feed) {
    if (feed.spec.reads_frozen)
        return (work == Work::Evaluate ? frozen_for_evaluation_ : frozen_for_training_)
            .value()
            .with_outputs(feed);
    const Surveyor* surveyor = feed.spec.halvings ? programs_->surveyor(work, feed.spec) : nullptr;
    if (!surveyor) return feed;
    const PackedBatch tokens = surveyor->survey(feed);
    BatchSpec spec = feed.spec;
    spec.halvings = tokens.halvings();
    while (spec.halvings > 0 && !programs_->has(work, spec)) --*spec.halvings;
    return tokens.feed(feed, *spec.halvings);
}

/// For the steps whose results are their outputs.
const Executor& Trainer::run(Work work, const Feed& feed, const Controls& controls) {
    cancellation_point();
    const Feed whole = completed(work, feed);
    const Step& step = step_for(work, whole.spec);
    Executor& executor = state_->executor(step);
    whole.write(step, executor);
    execute(step, controls);
    return executor;
}

/// Only the labels know how many terms a batch has, so its parts are counted before any is trained on.
Trainer::Census Trainer::take_census(std::span<const Feed> parts, int64_t step) {
    Census census;
    for (const Feed& part : parts) {
        const Step& counting = step_for(Work::Count, part.spec);
        const Executor& executor = run(Work::Count, part, {step});
        census.totals.resize(counting.heads.size());
        for (size_t head = 0; head < counting.heads.size(); ++head)
            census.totals[head] += executor.read_output(head_port(head, "total")).number();
        append_rows(counting, executor, census.rows);
    }
    if (World* world = state_->world()) {
        census.totals.resize(programs_->head_count());
        world->sum(census.totals);
        if (task_->spans_batch()) census.rows = fmt::to_string(fmt::join(world->all_gather(census.rows), ""));
    }
    // A loss that is a sum is divided by nothing, however many parts there are.
    if (!parts.empty() && step_for(Work::Count, parts.front().spec).heads.front().is_total)
        census.totals.front() = 1;
    return census;
}

Trainer::Trained Trainer::train(const FedBatch& batch, int64_t step, const Rates& rates, Profile* profile) {
    if (gradients_wait_)
        throw bad_input("gradients are waiting; apply them with step, or drop them with zero_gradients");
    World* world = state_->world();
    const bool is_divided = batch.accumulates || options_.parallel.ranks > 1;
    const Census census = is_divided ? take_census(batch.parts, step) : Census();
    Controls controls{step, rates, census.totals, 0, profile};
    for (const Feed& part : batch.parts)
        controls.share += static_cast<double>(part.spec.examples) / batch.examples;

    Trained result{{}, batch.examples};
    const auto add = [&](const Step& work) {
        const double earlier = result.loss;
        static_cast<Outcome&>(result) = execute(work, controls);
        result.loss += earlier;
    };
    const Work kind = batch.accumulates ? Work::Accumulate : Work::Train;
    for (const Feed& own : batch.parts) {
        Feed part = completed(kind, own);
        const Step& work = step_for(kind, part.spec);
        if (!work.shared.empty()) part = with_others(std::move(part), census.rows);
        part.write(work, state_->executor(work));
        add(work);
        if (std::isfinite(result.loss) || world) continue;
        if (batch.finds_nan_source) result.nan_source = find_nan_source(*state_, work, controls, part.write);
        return result;
    }
    if (batch.parts.empty() || batch.accumulates) add(step_for(Work::Update));
    if (world) world->sum({&result.loss, 1});
    return result;
}

double Trainer::accumulate(Feed batch, int64_t step, double scale) {
    if (std::isnan(scale) || scale < 1e-20 || scale > 1e20)  // it must leave room in a float32
        throw bad_input("the scale is {}; make it a number from 1e-20 to 1e20", scale);
    batch.spec = as_part(batch.spec);
    make_room_for_gradients(batch.spec);
    const Step& work = step_for(Work::Accumulate, batch.spec);
    std::vector<double> totals = take_census({&batch, 1}, step).totals;
    for (double& total : totals) total /= scale;

    batch.write(work, state_->executor(work));
    const double loss = execute(work, {.step = step, .totals = totals}).loss;
    gradients_wait_ = true;
    return loss / scale;
}

void Trainer::update(const Rates& rates) {
    if (!gradients_wait_) throw bad_input("there are no gradients to apply; accumulate or write some first");
    execute(step_for(Work::Update), {.rates = rates});
    gradients_wait_ = false;
}

void Trainer::zero_gradients() {
    if (!gradients_wait_) return;
    for (const StepRecipe::Trained& each : programs_->recipe().trained)
        state_->set_state(accumulator_name(label_of(each.parameter)),
                          Tensor(DType::F32, to_extents(each.parameter.shape())));
    gradients_wait_ = false;
}

/// What the accumulators carry beyond the gradients.
double Trainer::loss_scale() const {
    return programs_->recipe().loss_scale ? state_->progress().scale.value : 1;
}

Tensor Trainer::gradient(const std::string& weight) const {
    check_is_trained(*programs_, weight);
    if (!gradients_wait_) return {DType::F32, shape_of_weight(*programs_, weight)};
    return scaled(state_->state(accumulator_name(weight)), 1 / loss_scale());
}

void Trainer::set_gradients(const Arrays& gradients) {
    for (const auto& [name, tensor] : gradients) {
        check_is_trained(*programs_, name);
        check_is_finite(name, tensor, DType::F32);
    }
    make_room_for_gradients(as_part(typical_));
    for (const auto& [name, tensor] : gradients)
        state_->set_state(accumulator_name(name), scaled(tensor, loss_scale()));
    gradients_wait_ = true;
}

void Trainer::score(const Feed& batch, Scores& scores, double times) {
    const Executor& executor = run(Work::Evaluate, batch);
    scores.add([&](const std::string& output) { return executor.read_output(output); }, batch.rows, times);
}

Evaluation Trainer::evaluate(const Feed& batch) {
    const Step& step = step_for(Work::Evaluate, batch.spec);
    Scores scores(step.heads, step.answers);
    score(batch, scores);
    return scores.evaluation();
}

Evaluation Trainer::evaluate(const Pass& pass) {
    Scores scores(pass.steps.front()->heads, pass.steps.front()->answers);
    if (pass.examples.data) scores.begin(*pass.examples.data);
    BatchLoader loader(pass, *programs_->provider(), std::nullopt);
    loader.for_each(options_.parallel, [&](const Feed& batch) { score(batch, scores); });
    // A batch of nothing but the filler tells what each copy of it added.
    if (pass.fillers > 0 && options_.parallel.rank == 0) {
        const Feed fillers = loader.fillers();
        score(fillers, scores, -static_cast<double>(pass.fillers) / fillers.spec.examples);
    }
    if (World* world = state_->world()) scores.merge(*world);
    return scores.evaluation();
}

Arrays Trainer::predict(const Feed& batch) {
    const Step& step = step_for(Work::Predict, batch.spec);
    const Executor& executor = run(Work::Predict, batch);
    Arrays answers;
    for (size_t i = 0; i < step.answers.size(); ++i)
        answers[step.answers[i].target] = executor.read_output(head_port(i, "prediction"));
    return answers;
}

Arrays Trainer::predict(const Pass& pass) {
    Arrays all;
    BatchLoader(pass, *programs_->provider(), std::nullopt)
        .for_each(options_.parallel, [&](const Feed& batch) {
            for (const auto& [target, answers] : predict(batch))
                copy_rows(answers, batch.rows, target, pass.examples.data->examples(), all);
        });
    return all;
}

void Trainer::predict_each(const Pass& pass, const AnswerSink& sink) {
    const std::string& target = pass.steps.front()->answers.front().target;
    int64_t last = -1;
    BatchLoader(pass, *programs_->provider(), std::nullopt)
        .for_each(options_.parallel, [&](const Feed& batch) {
            const Tensor answers = predict(batch).at(target);
            const Tensor answer(answers.dtype(), {answers.shape().begin() + 1, answers.shape().end()});
            const size_t bytes = answer.bytes().size();
            ensure(answers.bytes().size() == bytes * batch.rows.size(),
                   "an answer has its examples on axis 0");
            for (size_t i = 0; i < batch.rows.size(); ++i) {
                if (std::exchange(last, batch.rows[i]) == batch.rows[i]) continue;  // a filler
                std::ranges::copy(answers.bytes().subspan(i * bytes, bytes), answer.bytes().begin());
                sink(last, answer);
            }
        });
}

}  // namespace ortrain
