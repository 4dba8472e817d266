#include "tasks/backward.h"

#include <unordered_map>

#include "ops/ops.h"

namespace ortrain {
namespace {

/// For each value that the objective depends on but sends no gradient to, the node where the gradient ends.
std::unordered_map<Value, const Node*> find_blockers(const Objective& objective) {
    Values results;
    for (const Head& head : objective.heads) results.push_back(head.prediction);
    const std::vector<const Node*> nodes = nodes_behind(results);
    Values floats;
    for (const Node* node : nodes) {
        if (is_float(node->output().dtype())) floats.push_back(node->output());
    }
    const Gradients found = objective.gradients_of(floats);
    std::unordered_map<const Node*, bool> reached;
    for (size_t i = 0; i < floats.size(); ++i) reached[&floats[i].node()] = static_cast<bool>(found[i]);

    std::unordered_map<Value, const Node*> blockers;
    for (auto at = nodes.rbegin(); at != nodes.rend(); ++at) {
        const Node* node = *at;
        // Integers have no gradient, so the node that makes them is the cause, not the one that reads them.
        const bool passes_blame = !reached[node] && is_float(node->output().dtype());
        const auto inherited = passes_blame ? blockers.find(node->output()) : blockers.end();
        const Node* blocker = inherited == blockers.end() ? node : inherited->second;
        for (const Value input : node->inputs) blockers.try_emplace(input, blocker);
    }
    return blockers;
}

std::vector<Backward::Unreached> explain(const Objective& objective, Inputs sources) {
    if (sources.empty()) return {};
    const std::unordered_map<Value, const Node*> blockers = find_blockers(objective);
    std::vector<Backward::Unreached> unreached;
    for (const Value source : sources) {
        const auto blocker = blockers.find(source);
        unreached.push_back(
            {label_of(source), blocker == blockers.end() ? "" : blocker->second->origin->name});
    }
    return unreached;
}

Error nothing_to_train(const Backward& backward, const ModelSetup& setup) {
    const std::string path = setup.path.string();
    if (!backward.unreached.empty()) {
        const Backward::Unreached& first = backward.unreached.front();
        return bad_input(
            "{}: no gradient reaches any trained parameter (for '{}', {}); choose another --target or "
            "--train",
            path, first.name, why_unreached(first));
    }
    if (!setup.settings.freeze.empty()) {
        return bad_input("{}: --freeze leaves nothing to train; freeze less, or give build-grad --wrt INPUT",
                         path);
    }
    return bad_input(
        "{} has no parameters to train; `ortrain inspect` lists its tensors, and --train names one", path);
}

}  // namespace

Backward differentiate(const Objective& objective, const ModelSetup& setup, Inputs inputs) {
    Values sources;
    std::set<std::string> unread = setup.trained;
    for (const Value parameter : objective.forward.state) {
        if (unread.erase(label_of(parameter)) > 0) sources.push_back(parameter);
    }
    sources.insert(sources.end(), inputs.begin(), inputs.end());
    const Gradients found = objective.gradients_of(sources);

    Backward backward;
    Values missed;
    for (size_t i = 0; i < sources.size(); ++i) {
        if (!found[i]) missed.push_back(sources[i]);
        if (made_by<op::Input>(sources[i])) {
            backward.inputs.push_back({sources[i], found[i] ? found[i] : zeros_like(sources[i])});
        } else if (found[i]) {
            backward.parameters.push_back({sources[i], found[i]});
        }
    }
    backward.unreached = explain(objective, missed);
    for (const std::string& name : unread) backward.unreached.push_back({name});
    return backward;
}

void check_has_gradients(const Backward& backward, const ModelSetup& setup) {
    if (backward.parameters.empty() && backward.inputs.empty()) throw nothing_to_train(backward, setup);
}

Values wrt_inputs(Values inputs, const ModelSetup& setup) {
    std::erase_if(inputs,
                  [&](Value input) { return std::ranges::count(setup.settings.wrt, label_of(input)) == 0; });
    return inputs;
}

std::string describe_trained(const Backward& backward, const ModelSetup& setup) {
    int64_t values = 0;
    for (const auto& [source, gradient] : backward.parameters) values += product(source.shape()).constant();
    const int64_t all = std::ranges::count_if(setup.model.weights(), [&](const Weight& weight) {
        return !weight.tie && (weight.role == Weight::Role::Parameter || setup.trained.contains(weight.name));
    });
    return fmt::format("training {} of {}, with {}", with_commas(std::ssize(backward.parameters)),
                       counted(all, "parameter"), counted(values, "value"));
}

std::string why_unreached(const Backward::Unreached& unreached) {
    if (unreached.blocker.empty()) return "the loss does not depend on it";
    return fmt::format("node '{}' passes no gradient back", unreached.blocker);
}

void warn_of_unreached(const Backward& backward, const ModelSetup& setup, const Log& log) {
    std::map<std::string, Names> parameters_by_cause;
    for (const Backward::Unreached& unreached : backward.unreached) {
        if (setup.trained.contains(unreached.name)) {
            parameters_by_cause[why_unreached(unreached)].push_back(unreached.name);
        } else {
            log.warn(fmt::format("the gradient of input '{}' is zero: {}", unreached.name,
                                 why_unreached(unreached)));
        }
    }
    for (const auto& [cause, names] : parameters_by_cause) {
        log.warn(fmt::format("{}{} is left unchanged: {}", names.size() > 1 ? "each of " : "",
                             quoted_list(names), cause));
    }
}

}  // namespace ortrain
