#include "onnx/scalar_ops.h"

#include "ops/testing.h"

namespace ortrain {
namespace {

using testing::Bench;

TEST_CASE_METHOD(Bench, "what ONNX lacks exports as an equal formula of operations that it has") {
    for (const ScalarOpInfo& each : scalar_ops) {
        const auto formula = onnx_form(each.op).formula;
        if (!formula) continue;
        CAPTURE(each.name);
        Values operands;
        for (int i = 0; i < each.arity; ++i) operands.push_back(random({16}, 0.1, 2));
        const Value spelled = formula(operands.front(), operands.back());
        check_equal(spelled, graph.add(op::Pointwise{each.op}, operands));
        for (const Node* node : nodes_behind(Values{spelled})) {
            if (const auto* op = node->as<op::Pointwise>()) CHECK(!onnx_form(op->function).formula);
        }
    }
}

}  // namespace
}  // namespace ortrain
