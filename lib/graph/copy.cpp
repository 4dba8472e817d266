#include "graph/copy.h"

#include <algorithm>
#include <optional>
#include <utility>

namespace ortrain {

void copy_node(Graph& graph, const Node& node, Copies& copies) {
    Values inputs;
    inputs.reserve(node.inputs.size());
    for (const Value input : node.inputs) inputs.push_back(copies.at(input));
    const Value first = graph.add(node.op, std::move(inputs));
    copies.emplace(node.output(), first);
    for (int i = 1; i < std::ssize(node.types); ++i) copies.emplace(node.output(i), first.node().output(i));
}

Values copy_into(Graph& graph, Inputs values, Copies& copies) {
    const auto is_copied = [&](Value value) { return copies.contains(value); };
    const Phase phase = graph.origin().phase;
    const Origin* last = nullptr;
    std::optional<OriginScope> scope;  // which a run of nodes shares
    for (const Node* node : nodes_behind(values)) {
        if (is_copied(node->output()) && std::ranges::all_of(node->outputs(), is_copied)) continue;
        if (std::exchange(last, node->origin.get()) != node->origin.get())
            scope.emplace(graph, Origin{last->name, std::max(last->phase, phase)});
        copy_node(graph, *node, copies);
    }
    Values results;
    for (const Value value : values) results.push_back(copies.at(value));
    return results;
}

Computation copy_into(Graph& graph, Computation computation) {
    Copies copies;
    const Values results = copy_into(graph, computation.results(), copies);
    computation.inputs = copy_into(graph, computation.inputs, copies);
    computation.state = copy_into(graph, computation.state, copies);
    for (Computation::Update& update : computation.updates) update.state = copies.at(update.state);
    return computation.with_results(results);
}

}  // namespace ortrain
