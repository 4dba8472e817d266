#include "transform/work.h"

#include "ops/attention.h"
#include "ops/ops.h"
#include "ops/scan.h"

namespace ortrain {
namespace {

double elements(Value x) { return static_cast<double>(product(x.shape()).constant()); }
double extent(Value x, int axis) { return static_cast<double>(x.dim(axis).constant()); }

}  // namespace

double multiply_adds(const Node& node) {
    const Value y = node.output();
    if (elements(y) == 0) return 0;
    if (node.as<op::MatMul>() || node.as<op::MaskedMatMul>()) return elements(y) * extent(node.input(0), -1);
    if (node.as<op::Attention>()) return (elements(node.input(0)) + elements(y)) * extent(node.input(1), -2);
    if (node.as<op::Conv>() || node.as<op::ConvGradInput>()) {
        const Value filters = node.input(1);
        return elements(node.as<op::Conv>() ? y : node.input(0)) * elements(filters) / extent(filters, 0);
    }
    const auto* loop = node.as<op::Scan>();
    if (!loop) return 0;
    double step = 0;
    for (const Node* inner : nodes_behind(loop->body->results)) step += multiply_adds(*inner);
    return step * extent(node.input(loop->states), 0);
}

}  // namespace ortrain
