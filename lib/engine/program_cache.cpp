#include "engine/program_cache.h"

#include <bit>
#include <numeric>
#include <unordered_set>

#include "base/cancellation.h"
#include "base/files.h"
#include "base/machine.h"
#include "base/parallel.h"
#include "graph/copy.h"
#include "model/indices.h"
#include "model/pretrained.h"
#include "onnx/edits.h"
#include "ops/ops.h"
#include "transform/align_matmuls.h"
#include "transform/flash.h"
#include "transform/fold.h"
#include "transform/frozen.h"
#include "transform/precision.h"
#include "transform/quantized_matmuls.h"

namespace ortrain {
namespace {

/// Measured as the resident peak of planning deep models, and rounded up.
constexpr int64_t compiling_bytes_per_node = 3 << 10;

/// With the random numbers that these examples would get within their whole batch.
Values drawn_from(int64_t first_example, int64_t examples, Inputs results) {
    return rewrite(results, [&](const Node& node) -> Values {
        const auto* draw = node.as<op::Random>();
        if (!draw) return {};
        const int64_t skipped = product(draw->shape).constant() * first_example / examples;
        return {node.graph->add(op::Random{draw->shape, draw->stream, draw->first + skipped})};
    });
}

/// The stored names of the weights that --no-decay matches.
std::set<std::string> spared_from_decay(const Model& model, const Names& patterns) {
    std::set<std::string> spared;
    for (const std::string& pattern : patterns) {
        const Names names = weights_matching(model, "--no-decay", pattern);
        spared.insert(names.begin(), names.end());
    }
    return spared;
}

bool is_vector(Value weights) {
    return std::ranges::count_if(weights.shape(), [](const Dim& dim) { return dim != 1; }) <= 1 &&
           weights.rank() != 2;
}

/// Frozen weights can stay in their file if they begin a page both there and in the arena. So those of whole
/// pages go first, and then the largest of the others. Returns how many they are.
size_t put_mappable_first(Values& state, const Task& task) {
    const auto is_mappable = [&](Value value) {
        const auto* weight = made_by<op::Parameter>(value);
        return weight && !task.trained.contains(weight->label) && weight->dtype == weight->initial.dtype() &&
               weight->initial.is_mapped() && can_map_again(weight->initial.bytes());
    };
    const auto end = std::ranges::stable_partition(state, is_mappable).begin();
    std::ranges::stable_sort(state.begin(), end, {}, [](Value weight) {
        return std::pair(bytes_of(weight) % page_bytes() != 0, -bytes_of(weight));
    });
    return end - state.begin();
}

}  // namespace

void StepOptions::check(const Task& task) const {
    optimizer.check();
    if (optimizer.bits == 8 && parallel.shards)
        throw bad_input("--optimizer-bits 8 and --shard-optimizer exclude each other; give one");
    if (alignment < 1 || !std::has_single_bit(static_cast<uint64_t>(alignment)))
        throw bad_input("--align is {}; make it a power of two, such as {}", alignment, default_alignment);
    if (task.has_no_loss()) {
        throw bad_input(
            "{}: with --loss none there is no loss to compute; choose a --loss, or run the graph that "
            "build-grad writes with `ortrain eval --feed`",
            task.path.string());
    }
}

ProgramCache::ProgramCache(TaskPtr task, const StepOptions& options, std::shared_ptr<Provider> provider)
    : task_(std::move(task)),
      recipe_{options.optimizer, options.parallel, options.accumulates},
      alignment_(options.alignment),
      threads_(options.threads > 0 ? options.threads : usable_cores()),
      provider_(std::move(provider)) {}

ProgramCache::Mode ProgramCache::mode_of(Work work) {
    if (work == Work::Evaluate || work == Work::FrozenForEvaluation) return Mode::Evaluation;
    return work == Work::Predict ? Mode::Prediction : Mode::Training;
}

ObjectiveOptions ProgramCache::options_for(const BatchSpec& batch, Mode mode) {
    const Batching batching = batch.examples == 1 ? Batching::AsDeclared : batch.batching;
    ObjectiveOptions options{{{}, mode != Mode::Training, batching, Purpose::Running},
                             batch.offered,
                             mode != Mode::Prediction,
                             batch.other_examples};
    for (const auto& [name, shape] : batch.shapes) options.call.shapes[name] = to_shape(shape);
    return options;
}

Reduction ProgramCache::find_reduction(BatchSpec batch, Mode mode) const {
    batch.examples = std::max<int64_t>(batch.examples, 2);
    for (auto& [name, shape] : batch.shapes) shape.front() = batch.examples;
    try {
        Graph graph;
        return reduction_of(build_objective(graph, *task_, options_for(batch, mode)).heads.front().output,
                            batch.examples);
    } catch (const Error&) {
        return Reduction::Unknown;  // the model takes one example and no more
    }
}

void ProgramCache::begin(const BatchSpec& typical, Work work, const Log& log, const RowMarker& mark_rows) {
    typical_examples_ = typical.examples;
    Traced& traced = trace(typical, mode_of(work));
    typical_ = &traced;
    if (work == Work::Predict) return;
    const Objective& objective = traced.objective;
    if (!task_->name().empty()) log.note(fmt::format("task: {}", task_->name()));
    std::ranges::for_each(objective.descriptions(), log.note);
    if (work == Work::Evaluate) return;
    if (typical.first_example && own_loss_ == Reduction::Unknown) {
        log.warn(
            "the model's own loss is no plain mean or sum, so it is averaged over the parts of a batch, and "
            "may differ from that of the whole; --loss with --target has no such limit");
    }

    if (task_->settings.precision == Precision::Fp16 || has_float16(objective.loss))
        recipe_.loss_scale = input(graph_, std::string(loss_scale_port), {DType::F64});
    const Backward& backward = backward_of(traced);
    check_has_gradients(backward, *task_);
    log.note(describe_trained(backward, *task_));
    warn_of_unreached(backward, *task_, log);
    choose_trained(objective, backward, mark_rows);
}

/// Those that decay lie together, so that the small ones' updates make few kernels.
void ProgramCache::choose_trained(const Objective& objective, const Backward& backward,
                                  const RowMarker& mark_rows) {
    const std::set<std::string> spared = spared_from_decay(task_->model, recipe_.optimizer.no_decay);
    const auto decays = [&](const Backward::Gradient& each) {
        return !spared.contains(label_of(each.source)) &&
               !(recipe_.optimizer.no_decay_1d && is_vector(each.source));
    };
    std::vector<Backward::Gradient> gradients = backward.parameters;
    std::ranges::stable_partition(gradients, decays);
    const Names head = fresh_head(task_->model, task_->targets);
    for (const Backward::Gradient& each : gradients) {
        const std::string& name = label_of(each.source);
        recipe_.trained.push_back({each.source, decays(each), std::ranges::count(head, name) > 0,
                                   !lookups_behind(each.value).empty(),
                                   mark_rows ? used_rows(each, decays(each), mark_rows) : std::nullopt});
    }

    recipe_.readiness.resize(gradients.size());
    std::iota(recipe_.readiness.begin(), recipe_.readiness.end(), 0);
    std::ranges::stable_sort(recipe_.readiness, {},
                             [&](int place) { return gradients[place].value.node().id; });
    for (const auto& [statistic, value] : objective.forward.updates) recipe_.statistics.push_back(statistic);
}

std::optional<UsedRows> ProgramCache::used_rows(const Backward::Gradient& table, bool decays,
                                                const RowMarker& mark_rows) {
    constexpr int64_t least_bytes = 1 << 20;
    const Values lookups = lookups_behind(table.value);
    if (lookups.empty() || bytes_of(table.source) < least_bytes || table.source.dtype() != DType::F32 ||
        recipe_.parallel.shards || !recipe_.optimizer.ignores_unused_rows(decays))
        return std::nullopt;
    std::vector<bool> is_named(table.source.dim(0).constant());
    for (const Value indices : lookups) {
        const Value input = input_behind(indices);
        if (!input || !is_integer(input.dtype()) || !mark_rows(input, is_named)) return std::nullopt;
    }
    const OriginScope origin(graph_, {label_of(table.source), Phase::Update});
    return UsedRows(graph_, is_named);
}

ProgramCache::Traced& ProgramCache::trace(BatchSpec batch, Mode mode) {
    if (batch.first_example) batch.first_example = 0;
    batch.halvings.reset();
    if (const auto known = traced_.find({batch, mode}); known != traced_.end()) return known->second;
    Traced traced = batch.reads_frozen ? trace_after_frozen(batch, mode) : trace_model(batch, mode);
    return traced_.emplace(std::pair(std::move(batch), mode), std::move(traced)).first->second;
}

ProgramCache::Traced ProgramCache::trace_model(const BatchSpec& batch, Mode mode) {
    Traced traced{build_objective(graph_, *task_, options_for(batch, mode))};
    Objective& objective = traced.objective;
    traced.data = objective.forward.inputs;
    // An example that is left over says too little about the data to move the running statistics.
    if (batch.examples == 1 && typical_examples_ > 1) objective.forward.updates.clear();
    if (mode != Mode::Prediction && is_one_number(objective.heads.front()) &&
        batch.batching != Batching::Accumulated) {
        if (!own_loss_) own_loss_ = find_reduction(batch, mode);
        take_apart(objective.heads.front(), *own_loss_, batch.examples);
    }
    if (batch.first_example) {
        objective = as_part(std::move(objective));
        traced.draws = std::ranges::any_of(nodes_behind(objective.results()),
                                           [](const Node* node) { return node->as<op::Random>(); });
    }
    return traced;
}

ProgramCache::Traced ProgramCache::trace_after_frozen(BatchSpec batch, Mode mode) {
    batch.reads_frozen = false;
    const Traced& whole = trace(batch, mode);
    return {given_frozen(whole.objective, frozen_of(batch, mode)), whole.data, whole.draws};
}

const Values& ProgramCache::frozen_of(const BatchSpec& batch, Mode mode) {
    Traced& traced = trace(batch, mode);
    if (traced.frozen) return *traced.frozen;
    const auto changes = [&](Value weight) {
        return task_->trained.contains(label_of(weight)) ||
               std::ranges::count(recipe_.statistics, weight) > 0;
    };
    return traced.frozen.emplace(
        ortrain::frozen_outputs(traced.objective.values(), traced.data, batch.examples, changes));
}

std::vector<FrozenOutput> ProgramCache::frozen_outputs(Work work, const BatchSpec& batch) {
    std::vector<FrozenOutput> outputs;
    for (const Value value : frozen_of(batch, mode_of(work)))
        outputs.push_back({value.node().origin->name, bytes_of(value) / batch.examples});
    return outputs;
}

const Backward& ProgramCache::backward_of(Traced& traced) const {
    if (traced.backward) return *traced.backward;
    Objective scaled = traced.objective;
    if (recipe_.loss_scale) scaled.loss = scaled.loss * cast(recipe_.loss_scale, scaled.loss.dtype());
    return traced.backward.emplace(differentiate(scaled, *task_));
}

/// All of the work's step but its backward pass and its update.
Computation ProgramCache::forward_of(Work work, const BatchSpec& batch) {
    const Objective& objective = trace(batch, mode_of(work)).objective;
    switch (work) {
        case Work::Train:
        case Work::Accumulate: return loss_step(objective);
        case Work::Count: return counting_step(objective);
        case Work::Evaluate: return evaluation_step(objective);
        case Work::Predict: return prediction_step(objective);
        case Work::FrozenForTraining:
        case Work::FrozenForEvaluation: return frozen_step(objective, frozen_of(batch, mode_of(work)));
        case Work::Update:
        case Work::Survey: break;
    }
    bug("that work runs no model");
}

const Surveyor* ProgramCache::surveyor(Work work, BatchSpec batch) {
    if (!provider_->packs_tokens()) return nullptr;
    if (batch.first_example) batch.first_example = 0;
    batch.halvings.reset();
    const auto [entry, is_new] = surveyors_.try_emplace({work, batch});
    if (is_new) {
        const Values& data = trace(batch, mode_of(work)).data;
        if (auto packing = TokenPacking::find(forward_of(work, batch).results(), data, batch.examples))
            entry->second.emplace(std::move(*packing), provider_);
    }
    return entry->second ? &*entry->second : nullptr;
}

int64_t ProgramCache::survey_bytes() const {
    int64_t most = 0;
    for (const auto& [key, surveyor] : surveyors_) most = std::max(most, surveyor ? surveyor->bytes() : 0);
    return most;
}

Computation ProgramCache::compute(Work work, const BatchSpec& batch) {
    if (work == Work::Update) return updating_step(recipe_);
    Computation forward = forward_of(work, batch);
    if (batch.halvings) {
        const Values results = surveyor(work, batch)->packing().packed(*batch.halvings, forward.inputs);
        forward = forward.with_results(results);
    }
    Traced& plain = trace(batch, mode_of(work));
    if (provider_->is_gpu()) {
        const auto is_trained = [&](Value weight) { return task_->trained.contains(label_of(weight)); };
        const DType activations = activation_type(work, !plain.objective.shared.empty());
        forward = forward.with_results(use_flash_attention(forward.results(), activations, is_trained));
    }
    if (!differentiates(work)) return forward;

    Traced rewritten{with_loss_step(plain.objective, forward)};
    Traced& traced = rewritten.objective.loss == plain.objective.loss ? plain : rewritten;
    return (work == Work::Train ? training_step : accumulating_step)(recipe_, traced.objective,
                                                                     backward_of(traced));
}

ProgramCache::Key ProgramCache::key_of(Work work, BatchSpec batch) {
    if (batch.first_example) {
        const Traced& traced = trace(batch, mode_of(work));
        const bool calls_model = work != Work::Count || !traced.objective.shared.empty();
        if (!traced.draws || !calls_model) batch.first_example = 0;
    }
    if (batch.halvings && !surveyor(work, batch)) batch.halvings.reset();
    return {work, std::move(batch)};
}

const Step& ProgramCache::add(Work work, BatchSpec batch) {
    batch = key_of(work, std::move(batch)).second;
    if (const auto known = by_key_.find({work, batch}); known != by_key_.end()) return *known->second;

    cancellation_point();
    const Computation computation = compute(work, batch);
    Values results = computation.results();
    if (batch.first_example > 0) results = drawn_from(*batch.first_example, batch.examples, results);
    if (provider_->dequantizes()) results = fuse_dequantization(results);
    const Traced nothing;
    const Traced& traced = work == Work::Update ? nothing : trace(batch, mode_of(work));
    Step step{{},
              work,
              batch.examples,
              traced.objective.heads,
              traced.objective.answers,
              traced.objective.shared,
              traced.data,
              computation.with_results(results)};
    std::erase_if(step.data, [&](Value input) { return std::ranges::count(computation.inputs, input) == 0; });
    if (!state_.empty()) {
        const std::unordered_set<Value> known(state_.begin(), state_.end());
        for (const Value value : step.computation.state) {
            if (known.contains(value)) continue;
            throw unsupported("{}: only batches of this shape use '{}'; begin with such a batch",
                              task_->path.string(), label_of(value));
        }
    }
    return *(by_key_[{work, std::move(batch)}] = &steps_.emplace_back(std::move(step)));
}

/// Small weights lie together, and so does each kind of the optimizer's state for them, to be updated at
/// once.
void ProgramCache::lay_out_state() {
    std::unordered_set<Value> listed;
    const auto list = [&](Value value) {
        if (listed.insert(value).second) state_.push_back(value);
    };
    for (const StepRecipe::Trained& each : recipe_.trained) list(each.parameter);
    for (const Step& step : steps_) std::ranges::for_each(step.computation.state, list);
    std::ranges::stable_sort(state_, {}, [&](Value value) {
        const std::string_view label = label_of(value);
        const bool is_weight = made_by<op::Parameter>(value);
        return std::tuple(is_weight ? "" : label.substr(label.rfind('.')),
                          is_small_state(value) && (!is_weight || task_->trained.contains(label_of(value))));
    });
    if (provider_->is_host()) mapped_state_ = put_mappable_first(state_, *task_);
}

/// Shared rows must be those that the part's own step will compute.
DType ProgramCache::activation_type(Work work, bool shares_rows) const {
    const bool trains = differentiates(work) || work == Work::FrozenForTraining || shares_rows;
    return trains ? task_->settings.activation_type() : DType::F32;
}

/// It leaves the graph as it is, so threads may draft steps at once.
Program ProgramCache::draft(const Step& step) const {
    const DType activations = activation_type(step.work, !step.shared.empty());
    Graph scratch;
    const Computation own = copy_into(scratch, step.computation);
    Values results = fold_constants(own.results());
    if (provider_->is_gpu() && activations != DType::F32) results = align_matmuls(results);
    return draft_program(own.with_results(results), *provider_, activations);
}

void ProgramCache::compile() {
    if (state_.empty()) lay_out_state();
    std::vector<Step*> fresh;
    int64_t arena_bytes = 0;
    for (Step& step : steps_) {
        if (step.executable) {
            arena_bytes = std::max(arena_bytes, step.executable->plan().arena_bytes);
            continue;
        }
        step.computation.state = state_;
        fresh.push_back(&step);
        compiling_bytes_ =
            std::max(compiling_bytes_,
                     compiling_bytes_per_node * std::ssize(nodes_behind(step.computation.results())));
    }
    // More threads take only memory that the arena will take anyway.
    const int64_t threads =
        std::clamp<int64_t>(state_bytes() / std::max<int64_t>(compiling_bytes_, 1), 1, threads_);
    std::vector<Program> programs(fresh.size());
    in_parallel(std::ssize(fresh), static_cast<int>(threads),
                [&](int64_t i) { programs[i] = finish_program(draft(*fresh[i]), *provider_).program; });
    for (size_t i = 0; i < fresh.size(); ++i) {
        fresh[i]->executable =
            std::make_unique<Executable>(std::move(programs[i]), provider_, alignment_, arena_bytes);
        arena_bytes = std::max(arena_bytes, fresh[i]->executable->plan().arena_bytes);
    }
}

int64_t ProgramCache::state_bytes() const {
    int64_t bytes = 0;
    for (const Value value : state_) bytes += bytes_of(value);
    return bytes;
}

void ProgramCache::remove_last() {
    std::erase_if(by_key_, [&](const auto& entry) { return entry.second == &steps_.back(); });
    steps_.pop_back();
}

void ProgramCache::economise(const Step& step, const Excess& excess, bool may_split) {
    Fitted& own = *std::ranges::find(steps_, &step, [](const Step& each) { return &each; });
    own = fit_to_budget(draft(step), may_split ? std::max<int64_t>(step.batch_size, 1) : 1, provider_,
                        alignment_, excess);
}

const Step& ProgramCache::largest() const {
    return *std::ranges::max_element(steps_, {},
                                     [](const Step& step) { return step.executable->plan().arena_bytes; });
}

}  // namespace ortrain
