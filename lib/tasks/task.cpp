#include "tasks/task.h"

#include <nlohmann/json.hpp>

#include "tasks/per_example.h"

namespace ortrain {

std::vector<Model> Task::models() const {
    std::vector<Model> all{model};
    for (const Module& frozen : frozen_modules()) all.push_back(frozen.model);
    return all;
}

Objective build_objective(Graph& graph, const Task& task, const ObjectiveOptions& options) {
    if (options.call.batching == Batching::Accumulated) {
        ObjectiveOptions single = options;
        single.call.batching = Batching::AsDeclared;
        for (auto& [name, shape] : single.call.shapes) shape.front() = 1;
        return accumulate(build_objective(graph, task, single),
                          options.call.shapes.begin()->second.front().constant());
    }
    try {
        const OriginScope origin(graph, {"loss"});
        Batch batch(graph, options);
        Objective objective = task.objective(batch);
        objective.forward = batch.forward();
        objective.shared = batch.shared();
        objective.loss = total_loss(objective.heads);
        return objective;
    } catch (const Error& error) {
        throw error.within(task.path.string());
    }
}

void check_same_tokens(const ModelSetup& setup, const ModelSetup& other, std::string_view role) {
    const auto vocabulary = [](const ModelSetup& of) {
        return ModelFiles(of.path)
            .json("tokenizer.json")
            .value("/model/vocab"_json_pointer, nlohmann::json());
    };
    const nlohmann::json ours = vocabulary(setup);
    if (const nlohmann::json theirs = vocabulary(other); ours.is_null() || theirs.is_null() || ours == theirs)
        return;
    throw bad_input(
        "{0} and its {1} {2} have different tokenizers, but read the same ids; choose a {1} of the same "
        "family",
        setup.path.string(), role, other.path.string());
}

std::string unused_name(const std::string& name, const ModelSetup& setup,
                        const std::set<std::string>& taken) {
    const OnnxGraph& graph = setup.model.graph();
    const auto is_used = [&](const std::string& candidate) {
        return taken.contains(candidate) || graph.initializers.contains(candidate) ||
               std::ranges::count(graph.inputs, candidate, &OnnxValue::name) > 0;
    };
    std::string candidate = name;
    for (int number = 2; is_used(candidate); ++number) candidate = fmt::format("{}_{}", name, number);
    return candidate;
}

}  // namespace ortrain
