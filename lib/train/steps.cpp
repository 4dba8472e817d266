#include "train/steps.h"

#include <bit>
#include <numeric>
#include <unordered_set>

#include "base/files.h"
#include "onnx/edits.h"
#include "ops/ops.h"
#include "transform/fold.h"
#include "transform/precision.h"

namespace ortrain {
namespace {

bool infers(Work work) { return work == Work::Evaluate || work == Work::Predict; }

ObjectiveOptions options_for(const BatchSpec& batch, bool inference) {
    ObjectiveOptions options{{},
                             inference,
                             batch.offered,
                             batch.examples() == 1 ? Batching::AsDeclared : batch.batching,
                             Purpose::Running};
    for (const auto& [name, shape] : batch.shapes) options.shapes[name] = to_shape(shape);
    return options;
}

bool has_one_own_loss(const Head& head) { return !head.kind && head.output.rank() == 0; }

Reduction find_reduction(const Task& task, BatchSpec batch, bool inference) {
    for (auto& [name, shape] : batch.shapes) shape.front() = std::max<int64_t>(shape.front(), 2);
    try {
        Graph graph;
        return reduction_of(build_objective(graph, task, options_for(batch, inference)).heads.front().output,
                            batch.examples());
    } catch (const Error&) {
        return Reduction::Unknown;  // the model takes one example and no more
    }
}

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

Steps::Steps(Task task, const StepOptions& options, std::shared_ptr<Provider> provider)
    : task_(std::move(task)),
      recipe_{options.optimizer, options.parallel, options.accumulates},
      alignment_(options.alignment),
      provider_(std::move(provider)) {
    options.optimizer.check();
    if (alignment_ < 1 || !std::has_single_bit(static_cast<uint64_t>(alignment_)))
        throw bad_input("--align is {}; make it a power of two, such as {}", alignment_, default_alignment);
    if (task_.has_no_loss()) {
        throw bad_input(
            "{}: with --loss none there is no loss to compute; choose a --loss, or run the graph that "
            "build-grad writes with `ortrain eval --feed`",
            task_.path.string());
    }
}

void Steps::settle(const BatchSpec& typical, bool trains, const Log& log) {
    typical_examples_ = typical.examples();
    Traced& traced = trace(typical, !trains);
    const Objective& objective = traced.objective;
    for (const std::string& sentence : describe_losses(objective, task_)) log.note(sentence);
    // Another batch size must not choose otherwise.
    task_.settings.losses.clear();
    for (const Head& head : objective.heads) {
        if (head.kind) task_.settings.losses.push_back(*head.kind);
    }
    if (!trains) return;
    if (typical.first_example && own_loss_ == Reduction::Unknown) {
        log.warn(
            "the model's own loss is no plain mean or sum, so it is averaged over the parts of a batch, and "
            "may differ from that of the whole; --loss with --target has no such limit");
    }

    if (task_.settings.precision == Precision::Fp16 || has_float16(objective.loss))
        recipe_.loss_scale = input(graph_, std::string(loss_scale_port), {DType::F64});
    const Backward& backward = backward_of(traced);
    check_has_gradients(backward, task_);
    log.note(describe_trained(backward, task_));
    warn_of_unreached(backward, task_, log);
    choose_trained(objective, backward);
}

/// Those that decay lie together, so that the small ones' updates make few kernels.
void Steps::choose_trained(const Objective& objective, const Backward& backward) {
    const std::set<std::string> spared = spared_from_decay(task_.model, recipe_.optimizer.no_decay);
    const auto decays = [&](const Backward::Gradient& each) {
        return !spared.contains(label_of(each.source)) &&
               !(recipe_.optimizer.no_decay_1d && is_vector(each.source));
    };
    std::vector<Backward::Gradient> gradients = backward.parameters;
    std::ranges::stable_partition(gradients, decays);
    const NewHead* head = task_.model.new_head();
    for (const Backward::Gradient& each : gradients) {
        const std::string& name = label_of(each.source);
        recipe_.trained.push_back(
            {each.source, decays(each), head && (name == head->weight || name == head->bias)});
    }

    recipe_.readiness.resize(gradients.size());
    std::iota(recipe_.readiness.begin(), recipe_.readiness.end(), 0);
    std::ranges::stable_sort(recipe_.readiness, {},
                             [&](int place) { return gradients[place].value.node().id; });
    for (const auto& [statistic, value] : objective.forward.updates) recipe_.statistics.push_back(statistic);
}

Steps::Traced& Steps::trace(BatchSpec batch, bool inference) {
    if (batch.first_example) batch.first_example = 0;
    if (const auto known = traced_.find({batch, inference}); known != traced_.end()) return known->second;

    Traced traced{build_objective(graph_, task_, options_for(batch, inference))};
    Objective& objective = traced.objective;
    traced.data = objective.forward.inputs;
    // An example that is left over says too little about the data to move the running statistics.
    if (batch.examples() == 1 && typical_examples_ > 1) objective.forward.updates.clear();
    if (Head& head = objective.heads.front();
        has_one_own_loss(head) && batch.batching != Batching::Accumulated) {
        if (!own_loss_) own_loss_ = find_reduction(task_, batch, inference);
        take_apart(head, *own_loss_, batch.examples());
    }
    if (batch.first_example) {
        objective = as_part(std::move(objective));
        traced.draws = std::ranges::any_of(nodes_behind(objective.results()),
                                           [](const Node* node) { return node->as<op::Random>(); });
    }
    return traced_.emplace(std::pair(std::move(batch), inference), std::move(traced)).first->second;
}

const Backward& Steps::backward_of(Traced& traced) const {
    if (traced.backward) return *traced.backward;
    Objective scaled = traced.objective;
    if (recipe_.loss_scale) scaled.loss = scaled.loss * cast(recipe_.loss_scale, scaled.loss.dtype());
    return traced.backward.emplace(differentiate(scaled, task_));
}

Computation Steps::compute(Work work, Traced& traced) const {
    const Objective& objective = traced.objective;
    switch (work) {
        case Work::Train: return training_step(recipe_, objective, backward_of(traced));
        case Work::Accumulate: return accumulating_step(recipe_, objective, backward_of(traced));
        case Work::Update: return updating_step(recipe_);
        case Work::Count: return counting_step(objective);
        case Work::Evaluate: return evaluation_step(objective);
        case Work::Predict: return prediction_step(objective);
    }
    bug("an unknown kind of work");
}

const Step& Steps::add(Work work, BatchSpec batch) {
    Traced nothing;
    Traced& traced = work == Work::Update ? nothing : trace(batch, infers(work));
    if (batch.first_example && (!traced.draws || work == Work::Count)) batch.first_example = 0;
    if (const auto known = by_purpose_.find({work, batch}); known != by_purpose_.end()) return *known->second;

    const Computation computation = compute(work, traced);
    Values results = computation.results();
    if (batch.first_example > 0) results = drawn_from(*batch.first_example, batch.examples(), results);
    Step step{{},
              work,
              batch.examples(),
              traced.objective.heads,
              traced.data,
              computation.with_results(fold_constants(results))};
    std::erase_if(step.data, [&](Value input) { return std::ranges::count(computation.inputs, input) == 0; });
    if (!state_.empty()) {
        const std::unordered_set<Value> known(state_.begin(), state_.end());
        for (const Value value : step.computation.state) {
            if (known.contains(value)) continue;
            throw unsupported("{}: only batches of this shape use '{}'; begin with such a batch",
                              task_.path.string(), label_of(value));
        }
    }
    return *(by_purpose_[{work, std::move(batch)}] = &steps_.emplace_back(std::move(step)));
}

/// Small weights lie together, and so does each kind of the optimizer's state for them, to be updated at
/// once.
void Steps::lay_out_state() {
    std::unordered_set<Value> listed;
    const auto list = [&](Value value) {
        if (listed.insert(value).second) state_.push_back(value);
    };
    for (const auto& [parameter, decays, is_head] : recipe_.trained) list(parameter);
    for (const Step& step : steps_) std::ranges::for_each(step.computation.state, list);
    std::ranges::stable_sort(state_, {}, [&](Value value) {
        const std::string_view label = label_of(value);
        const bool is_weight = made_by<op::Parameter>(value);
        return std::tuple(is_weight ? "" : label.substr(label.rfind('.')),
                          is_small_state(value) && (!is_weight || task_.trained.contains(label_of(value))));
    });
    if (provider_->is_host()) mapped_state_ = put_mappable_first(state_, task_);
}

Program Steps::draft(const Step& step) const {
    const bool has_backward = step.work == Work::Train || step.work == Work::Accumulate;
    return draft_program(step.computation, has_backward ? task_.settings.activation_type() : DType::F32);
}

void Steps::compile() {
    if (state_.empty()) lay_out_state();
    int64_t arena_bytes = 0;
    for (Step& step : steps_) {
        if (!step.executable) {
            step.computation.state = state_;
            step.executable = std::make_unique<Executable>(finish_program(draft(step), *provider_).program,
                                                           provider_, alignment_, arena_bytes);
        }
        arena_bytes = std::max(arena_bytes, step.executable->plan().arena_bytes);
    }
}

void Steps::remove_last() {
    std::erase_if(by_purpose_, [&](const auto& entry) { return entry.second == &steps_.back(); });
    steps_.pop_back();
}

void Steps::economise(const Step& step, const Excess& excess) {
    Fitted& own = *std::ranges::find(steps_, &step, [](const Step& each) { return &each; });
    own = fit_to_budget(draft(step), std::max<int64_t>(step.batch_size, 1), provider_, alignment_, excess);
}

const Step& Steps::largest() const {
    return *std::ranges::max_element(steps_, {},
                                     [](const Step& step) { return step.executable->plan().arena_bytes; });
}

}  // namespace ortrain
