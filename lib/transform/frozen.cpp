#include "transform/frozen.h"

#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "ops/sources.h"
#include "transform/example_axes.h"
#include "transform/work.h"

namespace ortrain {
namespace {

/// A node is of the latest kind among its inputs.
enum class Kind : uint8_t {
    Fixed,
    Cheap,   ///< on the data, as a mask is
    Frozen,  ///< on the data, by way of a matmul or a convolution
    Changing,
};

bool lie_by_example(Inputs values, int64_t examples) {
    if (examples == 1) return true;
    const ExampleAxes axes(values, examples);
    return std::ranges::all_of(values, [&](Value x) {
        const auto found = axes.axis_of(x);
        return found && product(std::span(x.shape()).first(found->axis + 1)) == found->stride * examples;
    });
}

}  // namespace

Values frozen_outputs(Inputs results, Inputs data, int64_t examples,
                      const std::function<bool(Value)>& changes) {
    const auto kind_of_source = [&](const Node& node) {
        if (node.as<op::Input>())
            return std::ranges::count(data, node.output()) > 0 ? Kind::Cheap : Kind::Changing;
        if (node.as<op::Parameter>()) return changes(node.output()) ? Kind::Changing : Kind::Fixed;
        return node.as<op::Constant>() || node.as<op::Iota>() ? Kind::Fixed : Kind::Changing;
    };
    std::unordered_map<const Node*, Kind> kinds;
    std::unordered_set<Value> listed;
    Values outputs;
    const auto hand_over = [&](Inputs values) {
        std::ranges::copy_if(values, back_inserter(outputs), [&](Value x) {
            return kinds.at(&x.node()) == Kind::Frozen && listed.insert(x).second;
        });
    };
    double all = 0;
    double frozen = 0;
    for (const Node* node : nodes_behind(results)) {
        Kind kind = node->inputs.empty() ? kind_of_source(*node) : Kind::Fixed;
        for (const Value input : node->inputs) kind = std::max(kind, kinds.at(&input.node()));
        const double work = multiply_adds(*node);
        if (kind == Kind::Cheap && work > 0) kind = Kind::Frozen;
        if (kind == Kind::Changing) hand_over(node->inputs);
        kinds.emplace(node, kind);
        all += work;
        frozen += kind == Kind::Frozen ? work : 0;
    }
    hand_over(results);
    return 4 * frozen > all && lie_by_example(outputs, examples) ? outputs : Values();
}

}  // namespace ortrain
