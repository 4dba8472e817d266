#include "transform/fold.h"

#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "base/limits.h"
#include "ops/ops.h"
#include "runtime/evaluate.h"

namespace ortrain {
namespace {

/// A result of up to this many bytes is folded however small its sources are.
constexpr int64_t always_folded = 64 << 10;

/// Constants, iotas and broadcasts cost nothing in a step, and a broadcast would only grow by being folded.
bool is_free(const Node& node) {
    if (node.as<op::Reshape>() && made_by<op::Expand>(node.input())) return true;
    return node.as<op::Constant>() || node.as<op::Iota>() || node.as<op::Expand>();
}

/// Such as the sum of a broadcast, which is small, but could take hours.
bool reads_huge_view(const Node& node) {
    return std::ranges::any_of(node.inputs, [](Value input) {
        return is_free(input.node()) && !made_by<op::Constant>(input) &&
               product(input.shape()).constant() > most_folded_elements;
    });
}

/// The nodes that can be computed now, each with the size of the largest stored constant behind it.
std::unordered_map<const Node*, int64_t> find_foldable(std::span<const Node* const> nodes) {
    std::unordered_map<const Node*, int64_t> foldable;
    for (const Node* node : nodes) {
        if (node->types.size() != 1 || !is_concrete(node->types[0].shape)) continue;
        if (node->inputs.empty()) {
            if (is_free(*node)) foldable.emplace(node, bytes_of(node->output()));
            continue;
        }
        if (!std::ranges::all_of(node->inputs, [&](Value input) { return foldable.contains(&input.node()); }))
            continue;
        int64_t largest = 0;
        for (const Value input : node->inputs) largest = std::max(largest, foldable.at(&input.node()));
        if (is_free(*node) ||
            (bytes_of(node->output()) <= std::max(largest, always_folded) && !reads_huge_view(*node)))
            foldable.emplace(node, largest);
    }
    return foldable;
}

/// The foldable values that something else reads.
Values find_frontier(Inputs values) {
    const std::vector<const Node*> nodes = nodes_behind(values);
    const auto foldable = find_foldable(nodes);
    std::unordered_set<Value> read(values.begin(), values.end());
    Values frontier;
    for (auto next = nodes.rbegin(); next != nodes.rend(); ++next) {
        const Node& node = **next;
        if (!foldable.contains(&node) || (is_free(node) && read.contains(node.output()))) {
            read.insert(node.inputs.begin(), node.inputs.end());
        } else if (read.contains(node.output())) {
            frontier.push_back(node.output());
        }
    }
    return frontier;
}

/// A tensor of one number repeated, such as an all-true mask, becomes a broadcast that later rules see
/// through.
Value as_constant(Graph& graph, const Tensor& tensor) {
    const auto bytes = tensor.bytes();
    const int64_t width = size_of(tensor.dtype());
    if (tensor.size() <= 1 || !std::equal(bytes.begin() + width, bytes.end(), bytes.begin()))
        return constant(graph, tensor);
    Tensor element(tensor.dtype(), {});
    std::copy_n(bytes.begin(), width, element.bytes().begin());
    return expand(constant(graph, element), to_shape(tensor.shape()));
}

}  // namespace

Values fold_constants(Inputs values) {
    const Values frontier = find_frontier(values);
    if (frontier.empty()) return {values.begin(), values.end()};

    const std::vector<Tensor> results = evaluate(frontier);
    std::unordered_map<Value, Value> constants;
    for (size_t i = 0; i < frontier.size(); ++i) {
        const OriginScope scope(frontier[i].node());
        constants.emplace(frontier[i], as_constant(frontier[i].graph(), results[i]));
    }
    return substitute(values, constants);
}

}  // namespace ortrain
