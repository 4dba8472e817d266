#include "engine/nan_source.h"

#include <cmath>
#include <unordered_set>

#include "ops/ops.h"

namespace ortrain {
namespace {

using Magnitudes = std::unordered_map<Value, double>;

/// Gives the largest magnitude in each float value behind the loss. It leaves out what no weight and no float
/// input leads to, since masks are infinite on purpose.
Computation watching(const Computation& step, Value loss, Values& watched) {
    Computation probe{.inputs = step.inputs, .state = step.state};
    std::unordered_set<const Node*> varying;
    for (const Node* node : nodes_behind({&loss, 1})) {
        const Value value = node->output();
        const bool is_source =
            (node->as<op::Parameter>() || node->as<op::Input>()) && is_float(value.dtype());
        if (!is_source &&
            std::ranges::none_of(node->inputs, [&](Value x) { return varying.contains(&x.node()); }))
            continue;
        varying.insert(node);
        if (!is_float(value.dtype()) || product(value.shape()) == 0) continue;
        probe.outputs.push_back({std::to_string(watched.size()), reduce_max(abs(flatten(value)), {0})});
        watched.push_back(value);
    }
    return probe;
}

/// Back from the loss, along NaN where there is one, and else along infinities.
Value first_not_finite(Value value, const Magnitudes& magnitudes) {
    const auto find = [&](bool (*is_bad)(double)) {
        const Values& inputs = value.node().inputs;
        const auto found = std::ranges::find_if(
            inputs, [&](Value x) { return magnitudes.contains(x) && is_bad(magnitudes.at(x)); });
        return found == inputs.end() ? Value() : *found;
    };
    while (true) {
        Value earlier = find([](double x) { return std::isnan(x); });
        if (!earlier) earlier = find([](double x) { return std::isinf(x); });
        if (!earlier) return value;
        value = earlier;
    }
}

}  // namespace

std::string find_nan_source(TrainState& state, const Step& step, const Controls& controls,
                            const std::function<void(const Step&, Executor&)>& feed) {
    const Value loss = step.computation.outputs.front().value;
    Values watched;
    Step probe{{},           Work::Evaluate, step.batch_size, step.heads,
               step.answers, step.shared,    step.data,       watching(step.computation, loss, watched)};
    const std::shared_ptr<Provider>& provider = state.programs().provider();
    const Program draft =
        draft_program(probe.computation, *provider, state.programs().task().settings.activation_type());
    probe.executable = std::make_unique<Executable>(finish_program(draft, *provider).program, provider,
                                                    step.executable->plan().alignment);
    Executor& executor = state.executor(probe);
    feed(probe, executor);
    state.run(probe, controls);
    Magnitudes magnitudes;
    for (size_t i = 0; i < watched.size(); ++i)
        magnitudes[watched[i]] = executor.read_output(std::to_string(i)).number();
    state.forget(probe);
    if (std::isfinite(magnitudes[loss])) return "";

    const Value first = first_not_finite(loss, magnitudes);
    const std::string_view what = std::isnan(magnitudes.at(first)) ? "NaN" : "an infinity";
    const std::string& name = first.node().origin->name;
    if (made_by<op::Input>(first) && label_of(first).starts_with(frozen_prefix))
        return fmt::format("the frozen layers up to node '{}' gave {}", name, what);
    if (first.node().inputs.empty()) return fmt::format("'{}' holds {}", label_of(first), what);
    return fmt::format("{} was the first to give {}",
                       name == "loss" ? "the loss itself" : fmt::format("node '{}'", name), what);
}

}  // namespace ortrain
