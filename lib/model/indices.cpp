#include "model/indices.h"

#include <unordered_set>

#include "ops/ops.h"
#include "runtime/evaluate.h"

namespace ortrain {
namespace {

std::optional<IndexRange> range_of(const Node& node) {
    if (const auto* lookup = node.as<op::Gather>()) return {{node.input().dim(lookup->axis).constant()}};
    if (const auto* loss = node.as<op::CrossEntropy>())
        return {{node.input().dim(loss->class_axis).constant(), true}};
    return std::nullopt;
}

void check_lookup(const Node& node) {
    const int64_t rows = range_of(node)->count;
    const std::vector<int64_t> indices = evaluate(node.input(1)).integers();
    const auto bad =
        std::ranges::find_if(indices, [&](int64_t index) { return index < -rows || index >= rows; });
    if (bad == indices.end()) return;
    throw bad_input(
        "node '{}' looks up position {} in a table of {}; the inputs are longer than the model allows, so "
        "shorten them",
        node.origin->name, *bad, rows);
}

Value without_movement(Value indices) {
    while (made_by<op::Reshape>(indices) || made_by<op::Transpose>(indices) || made_by<op::Expand>(indices) ||
           is_pointwise(indices, ScalarOp::Cast)) {
        indices = indices.node().input();
    }
    return indices;
}

/// As input_behind(), and also through fields that are joined into one batch.
Values inputs_behind(Value indices) {
    indices = without_movement(indices);
    if (made_by<op::Input>(indices)) return {indices};
    Values inputs;
    if (!made_by<op::Concat>(indices)) return inputs;
    for (const Value part : indices.node().inputs) {
        if (const Value source = input_behind(part)) inputs.push_back(source);
    }
    return inputs;
}

}  // namespace

Value input_behind(Value indices) {
    indices = without_movement(indices);
    return made_by<op::Input>(indices) ? indices : Value();
}

IndexRanges index_ranges(Inputs results) {
    IndexRanges ranges;
    for (const Node* node : nodes_behind(results)) {
        const std::optional<IndexRange> range = range_of(*node);
        if (!range) continue;
        for (const Value source : inputs_behind(node->input(1))) {
            IndexRange& known = ranges.try_emplace(label_of(source), *range).first->second;
            known = {std::min(known.count, range->count), known.classes && range->classes};
        }
    }
    return ranges;
}

void check_positions(Inputs results) {
    std::unordered_set<const Node*> varying;
    const auto varies = [&](Value value) { return varying.contains(&value.node()); };
    for (const Node* node : nodes_behind(results)) {
        const bool source = node->as<op::Input>() || node->as<op::Parameter>() || node->as<op::Random>();
        if (source || std::ranges::any_of(node->inputs, varies)) varying.insert(node);
        if (node->as<op::Gather>() && made_by<op::Parameter>(node->input()) && !varies(node->input(1))) {
            check_lookup(*node);
        }
    }
}

}  // namespace ortrain
