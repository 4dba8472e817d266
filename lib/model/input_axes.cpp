#include "model/input_axes.h"

#include <algorithm>

namespace ortrain {
namespace {

/// The first input that leaves axis 0 open, or else the first.
const Type* leading_input(const std::vector<OnnxValue>& inputs) {
    const Type* first = nullptr;
    for (const auto& [name, type] : inputs) {
        if (!type || type->shape.empty()) continue;
        if (!type->shape.front().is_constant()) return &*type;
        if (!first) first = &*type;
    }
    return first;
}

/// For an input whose axis 0 is fixed.
int example_axis(const Type& input, const Shape& leading) {
    const Shape& shape = input.shape;
    const Dim& batch = leading.front();
    const auto named = std::ranges::find(shape, batch);
    if (!batch.is_constant() && named != shape.end()) return static_cast<int>(named - shape.begin());

    // A state is [layers, batch, width]. Its exporter may have given the batch another name, or fixed it.
    if (!is_float(input.dtype) || shape.size() != 3 || !shape[2].is_constant() || shape[0] == 1 ||
        shape[0] == batch)
        return 0;
    const bool is_renamed = !shape[1].is_constant() && std::ranges::count(leading, shape[1]) == 0;
    return (batch.is_constant() ? shape[1] == batch : is_renamed || shape[1] == 1) ? 1 : 0;
}

/// Pairs of nodes, beside the nodes' features.
bool is_edge_list(const OnnxValue& input, const std::vector<OnnxValue>& inputs) {
    if (!input.type || !is_integer(input.type->dtype) || input.type->shape.size() != 2 ||
        input.type->shape[0] != 2)
        return false;
    return std::ranges::any_of(inputs, [&](const OnnxValue& nodes) {
        const Shape shape = nodes.type ? nodes.type->shape : Shape();
        return !shape.empty() && shape.front() != 2 && std::ranges::count(shape, input.type->shape[1]) == 0;
    });
}

}  // namespace

std::map<std::string, int> example_axes_of(const std::vector<OnnxValue>& inputs) {
    const Type* leading = leading_input(inputs);
    const bool is_graph =
        std::ranges::any_of(inputs, [&](const OnnxValue& input) { return is_edge_list(input, inputs); });
    std::map<std::string, int> axes;
    for (const auto& [name, type] : inputs) {
        if (!type || type->shape.empty()) continue;
        if (is_graph) {
            axes[name] = no_example_axis;
        } else if (const int axis =
                       type->shape.front().is_constant() ? example_axis(*type, leading->shape) : 0) {
            axes[name] = axis;
        }
    }
    return axes;
}

}  // namespace ortrain
