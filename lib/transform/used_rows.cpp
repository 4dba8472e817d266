#include "transform/used_rows.h"

#include "ops/ops.h"

namespace ortrain {
namespace {

bool adds_rows(Value gradient) {
    const auto* op = made_by<op::Scatter>(gradient);
    return op && op->combine == Combine::Sum && op->axis == 0;
}

}  // namespace

Values lookups_behind(Value gradient) {
    Values indices;
    for (; adds_rows(gradient); gradient = gradient.node().input(0))
        indices.push_back(gradient.node().input(1));
    return uniform_number(gradient) == 0 ? indices : Values();
}

UsedRows::UsedRows(Graph& graph, const std::vector<bool>& is_used) {
    std::vector<int64_t> rows;
    std::vector<int64_t> places(is_used.size(), std::ssize(is_used));
    for (int64_t row = 0; row < std::ssize(is_used); ++row) {
        if (!is_used[row]) continue;
        places[row] = std::ssize(rows);
        rows.push_back(row);
    }
    rows_ = constant(graph, Tensor::of({std::ssize(rows)}, rows));
    places_ = constant(graph, Tensor::of({std::ssize(places)}, places));
}

Value UsedRows::of_gradient(Value gradient) const {
    const Node& node = gradient.node();
    const OriginScope origin(node);
    if (adds_rows(gradient))
        return scatter(Combine::Sum, of_gradient(node.input(0)), gather(places_, node.input(1), 0),
                       node.input(2), 0);
    if (uniform_number(gradient) != 0) return gather(gradient, rows_, 0);
    Type type = gradient.type();
    type.shape.front() = rows_.dim(0);
    return full(gradient.graph(), type, 0);
}

}  // namespace ortrain
