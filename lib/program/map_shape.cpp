#include "program/map_shape.h"

#include <set>

namespace ortrain {

std::vector<View> operands_of(const Kernel& kernel) {
    std::vector<View> operands = kernel.outputs;
    operands.insert(operands.end(), kernel.inputs.begin(), kernel.inputs.end());
    return operands;
}

std::vector<View> walking(std::vector<View> operands, const View& anchor) {
    const AxisOrder order = axis_order(anchor);
    for (View& view : operands) view = permuted(view, order);
    coalesce(operands);
    return operands;
}

std::optional<Extents> common_split(const Extents& a, const Extents& b) {
    std::set<int64_t> boundaries;
    for (const Extents* shape : {&a, &b}) {
        int64_t product = 1;
        for (const int64_t extent : *shape) boundaries.insert(product *= extent);
    }
    Extents split;
    int64_t previous = 1;
    for (const int64_t boundary : boundaries) {
        if (boundary % previous != 0) return std::nullopt;
        split.push_back(boundary / previous);
        previous = boundary;
    }
    return split;
}

Kernel with_operands(Kernel kernel, const std::vector<View>& operands, const Extents& shape) {
    auto next = operands.begin();
    for (View& output : kernel.outputs) output = reshaped(*next++, shape).value();
    for (View& input : kernel.inputs) input = reshaped(*next++, shape).value();
    return kernel;
}

}  // namespace ortrain
