#include "transform/precision.h"

#include <unordered_set>

#include "ops/ops.h"

namespace ortrain {
namespace {

std::unordered_set<const Node*> nodes_on_parameters(Inputs values) {
    std::unordered_set<const Node*> found;
    const auto is_found = [&](Value input) { return found.contains(&input.node()); };
    for (const Node* node : nodes_behind(values)) {
        if (node->as<op::Parameter>() || std::ranges::any_of(node->inputs, is_found)) found.insert(node);
    }
    return found;
}

}  // namespace

Computation with_master_weights(Computation computation, const std::set<std::string>& trained) {
    std::unordered_map<Value, Value> masters;
    for (Value& weight : computation.state) {
        const auto* stored = made_by<op::Parameter>(weight);
        if (size_of(weight.dtype()) != 2 || !trained.contains(stored->label)) continue;
        const OriginScope origin(weight.graph(), {stored->label});
        const Value master = weight.graph().add(op::Parameter{stored->label, stored->initial, DType::F32});
        masters.emplace(weight, cast(master, weight.dtype()));
        weight = master;
    }
    return masters.empty() ? computation
                           : computation.with_results(substitute(computation.results(), masters));
}

Values with_matmuls_in(DType dtype, Inputs values) {
    if (dtype == DType::F32) return {values.begin(), values.end()};
    std::unordered_set<Value> learned;
    return rewrite(values, [&](const Node& node) {
        if (!node.as<op::Parameter>() &&
            std::ranges::none_of(node.inputs, [&](Value x) { return learned.contains(x); }))
            return Values{};
        Values results = node.outputs();
        const bool multiplies = node.as<op::MatMul>() || node.as<op::Conv>() || node.as<op::ConvGradInput>();
        if (multiplies && results[0].dtype() == DType::F32) {
            results[0] =
                cast(node.graph->add(node.op, {cast(node.input(0), dtype), cast(node.input(1), dtype)}),
                     DType::F32);
        }
        learned.insert(results.begin(), results.end());
        return results;
    });
}

bool has_float16(Value loss) {
    return std::ranges::any_of(nodes_on_parameters(Values{loss}), [](const Node* node) {
        return !node->inputs.empty() && node->output().dtype() == DType::F16;
    });
}

}  // namespace ortrain
