#include "engine/step.h"

#include <unordered_set>
#include <utility>

#include "metrics/scores.h"
#include "ops/ops.h"

namespace ortrain {
namespace {

Value number_input(Graph& graph, std::string_view name) {
    return input(graph, std::string(name), {DType::F64});
}

/// Without the inputs that none of the values reads, so that no data is gathered for them.
Computation pruned(Computation step, Inputs values) {
    const std::vector<const Node*> nodes = nodes_behind(values);
    const std::unordered_set<const Node*> used(nodes.begin(), nodes.end());
    std::erase_if(step.inputs, [&](Value input) { return !used.contains(&input.node()); });
    return step;
}

Computation pruned(const Computation& step) { return pruned(step, step.results()); }

Value accumulator_of(const StepRecipe::Trained& trained) {
    const Value weights = trained.weights();
    const DType dtype = weights.dtype() == DType::F64 ? DType::F64 : DType::F32;
    return state(weights.graph(), accumulator_name(label_of(trained.parameter)), {dtype, weights.shape()});
}

/// In the recipe's order. Some shapes may take a path that leaves a parameter out.
Values gradients_for(const StepRecipe& recipe, const Backward& backward) {
    std::unordered_map<Value, Value> found;
    for (const auto& [parameter, gradient] : backward.parameters) found.emplace(parameter, gradient);
    Values gradients;
    for (const StepRecipe::Trained& each : recipe.trained) {
        const Value whole =
            found.contains(each.parameter) ? found.at(each.parameter) : zeros_like(each.parameter);
        gradients.push_back(each.used ? each.used->of_gradient(whole) : whole);
    }
    return gradients;
}

/// The state that made a loss NaN stays, so that its cause can be found. Ranks could not agree on that in
/// time.
Value may_update(const StepRecipe& recipe, const Objective& objective) {
    const OriginScope origin(objective.loss.graph(), {"loss"});
    return recipe.parallel.ranks == 1 ? equal(objective.loss * 0, 0) : Value();
}

Computation forward_step(const StepRecipe& recipe, const Objective& objective) {
    Computation step = loss_step(objective);
    if (const Value allowed = may_update(recipe, objective)) {
        const OriginScope origin(allowed.graph(), {"running statistics", Phase::Update});
        for (auto& [statistic, next] : step.updates) next = where(allowed, next, statistic);
    }
    if (recipe.loss_scale) step.inputs.push_back(recipe.loss_scale);
    return step;
}

/// Sums the gradients over the ranks. Their running statistics become the mean, weighted by their examples.
void join_ranks(const StepRecipe& recipe, CollectiveBuilder& collectives, std::span<Trainee> trainees,
                Computation& step) {
    Graph& graph = trainees.front().weights.graph();
    const OriginScope origin(graph, {"running statistics", Phase::Update});
    const Value share = step.inputs.emplace_back(number_input(graph, share_port));
    Values statistics;
    for (const Value statistic : recipe.statistics) {
        const auto update = std::ranges::find(step.updates, statistic, &Computation::Update::state);
        const Value mine = update == step.updates.end() ? statistic : update->value;
        statistics.push_back(mine * cast(share, mine.dtype()));
    }
    collectives.sum_gradients(trainees, recipe.readiness, statistics);
    step.updates.clear();
    for (size_t i = 0; i < statistics.size(); ++i)
        step.updates.push_back({recipe.statistics[i], statistics[i]});
}

void add_update(const StepRecipe& recipe, const Values& gradients, Value allowed, Computation& step) {
    Graph& graph = gradients.front().graph();
    const auto number = [&](std::string_view port, bool is_needed = true) {
        return is_needed ? step.inputs.emplace_back(number_input(graph, port)) : Value();
    };
    const OptimizerClock clock{
        number(step_port),
        number(learning_rate_port),
        number(head_learning_rate_port, std::ranges::any_of(recipe.trained, &StepRecipe::Trained::is_head)),
        number(clip_norm_port, recipe.optimizer.clip_norm.has_value()),
        recipe.loss_scale,
        allowed};
    std::vector<Trainee> trainees;
    for (const StepRecipe::Trained& each : recipe.trained) {
        trainees.push_back({.name = label_of(each.parameter),
                            .weights = each.weights(),
                            .gradient = gradients[trainees.size()],
                            .decays = each.decays,
                            .is_head = each.is_head,
                            .is_table = each.is_table,
                            .table = each.used ? each.parameter : Value(),
                            .rows = each.used ? each.used->rows() : Value()});
    }

    CollectiveBuilder collectives(graph, recipe.parallel);
    if (recipe.parallel.ranks > 1) join_ranks(recipe, collectives, trainees, step);
    const OptimizerStep moved = optimize(recipe.optimizer, clock, trainees,
                                         [&](const Values& parts) { return collectives.sum(parts); });
    for (const Computation::Update& update : moved.state) {
        step.state.push_back(update.state);
        step.updates.push_back(update);
    }
    for (size_t i = 0; i < trainees.size(); ++i) {
        const Value parameter = recipe.trained[i].parameter;
        const OriginScope origin(graph, {trainees[i].name, Phase::Update});
        step.updates.push_back({parameter, trainees[i].is_share
                                               ? collectives.gather(moved.weights[i], parameter.shape())
                                               : moved.weights[i]});
    }
    if (recipe.loss_scale) step.outputs.push_back({std::string(applied_port), moved.applied});
    if (const auto& [norm, body, head] = moved.gradient; norm) {
        const OriginScope origin(graph, {"clipping", Phase::Update});
        const auto row = [](Value x) { return reshape(x, {1}); };
        step.outputs.push_back(
            {std::string(gradient_size_port), concat({row(norm), row(body), row(head)}, 0)});
    }
}

}  // namespace

std::string head_port(size_t head, std::string_view what) { return fmt::format("loss{}.{}", head, what); }

Value StepRecipe::Trained::weights() const {
    const OriginScope origin(parameter.graph(), {label_of(parameter), Phase::Update});
    return used ? gather(parameter, used->rows(), 0) : parameter;
}

std::string frozen_port(size_t index) { return fmt::format("{}{}", frozen_prefix, index); }

std::string accumulator_name(std::string_view weight) { return fmt::format("{}.grad", weight); }

Objective as_part(Objective objective) {
    Graph& graph = objective.loss.graph();
    const OriginScope origin(graph, {"loss"});
    const DType dtype = std::exchange(objective.loss, {}).dtype();
    for (const SharedRows& rows : objective.shared) objective.forward.inputs.push_back(rows.others);
    for (size_t i = 0; i < objective.heads.size(); ++i) {
        const Head& head = objective.heads[i];
        const Value total = objective.forward.inputs.emplace_back(number_input(graph, head_port(i, "total")));
        const Value part = cast(head.is_total ? head.output : head.terms.sum, dtype) *
                           cast(head.weight / where(total > 0, total, 1), dtype);
        objective.loss = objective.loss ? objective.loss + part : part;
    }
    return objective;
}

Objective given_frozen(const Objective& objective, Inputs frozen) {
    std::unordered_map<Value, Value> ports;
    for (const Value value : frozen) {
        const OriginScope origin(value.node());
        ports.emplace(value, input(value.graph(), frozen_port(ports.size()), value.type()));
    }
    Objective rest = objective.substituted(ports);
    rest.forward = pruned(rest.forward, rest.values());
    for (const Value value : frozen) rest.forward.inputs.push_back(ports.at(value));
    return rest;
}

Computation frozen_step(const Objective& objective, Inputs frozen) {
    Computation step{.inputs = objective.forward.inputs, .state = objective.forward.state};
    for (const Value value : frozen) step.outputs.push_back({frozen_port(step.outputs.size()), value});
    return pruned(step);
}

Computation loss_step(const Objective& objective) {
    Computation step = objective.forward;
    step.outputs.push_back({std::string(loss_port), objective.loss});
    return step;
}

Objective with_loss_step(Objective objective, Computation step) {
    objective.loss = std::exchange(step.outputs, {}).front().value;
    objective.forward = std::move(step);
    return objective;
}

Computation counting_step(const Objective& objective) {
    Computation step{.inputs = objective.forward.inputs, .state = objective.forward.state};
    for (size_t head = 0; head < objective.heads.size(); ++head) {
        const LossTerms& terms = objective.heads[head].terms;
        const Value total = objective.heads[head].is_total ? scalar(terms.sum.graph(), DType::F64, 1)
                            : terms.weight                 ? terms.weight
                                                           : terms.count;
        step.outputs.push_back({head_port(head, "total"), total});
    }
    for (size_t i = 0; i < objective.shared.size(); ++i)
        step.outputs.push_back({head_port(i, "rows"), objective.shared[i].own});
    return pruned(step);
}

Computation training_step(const StepRecipe& recipe, const Objective& objective, const Backward& backward) {
    Computation step = forward_step(recipe, objective);
    const OriginScope origin(objective.loss.graph(), {"loss"});
    add_update(recipe, gradients_for(recipe, backward), may_update(recipe, objective), step);
    return step;
}

Computation accumulating_step(const StepRecipe& recipe, const Objective& objective,
                              const Backward& backward) {
    Computation step = forward_step(recipe, objective);
    const Values gradients = gradients_for(recipe, backward);
    for (size_t i = 0; i < gradients.size(); ++i) {
        const Value parameter = recipe.trained[i].parameter;
        const OriginScope origin(parameter.graph(), {label_of(parameter), Phase::Update});
        const Value total = step.state.emplace_back(accumulator_of(recipe.trained[i]));
        step.updates.push_back({total, add_gradient(total, gradients[i])});
    }
    return step;
}

Computation updating_step(const StepRecipe& recipe) {
    Computation step{.state = recipe.statistics};
    if (recipe.loss_scale) step.inputs.push_back(recipe.loss_scale);
    Values gradients;
    for (const StepRecipe::Trained& each : recipe.trained) {
        step.state.push_back(each.parameter);
        gradients.push_back(recipe.accumulates ? accumulator_of(each) : zeros_like(each.weights()));
    }
    add_update(recipe, gradients, {}, step);
    if (!recipe.accumulates) return step;
    for (const Value total : gradients) {
        step.state.push_back(total);
        step.updates.push_back({total, zeros_like(total)});
    }
    return step;
}

Computation evaluation_step(const Objective& objective) {
    return {objective.forward.inputs, objective.forward.state,
            Scores(objective.heads, objective.answers).outputs()};
}

Computation prediction_step(const Objective& objective) {
    Computation step{.inputs = objective.forward.inputs, .state = objective.forward.state};
    for (const Head& head : objective.answers) {
        Value prediction = at_least_float32(head.prediction);
        if (head.has_classes()) prediction = softmax(prediction, head.class_axis);
        if (head.takes(LabelKind::Binary)) prediction = sigmoid(prediction);
        step.outputs.push_back({head_port(step.outputs.size(), "prediction"), prediction});
    }
    return pruned(step);
}

}  // namespace ortrain
