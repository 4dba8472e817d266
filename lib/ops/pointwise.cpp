#include "ops/pointwise.h"

#include <algorithm>
#include <array>
#include <numbers>

#include "ops/movement.h"
#include "ops/sources.h"
#include "ops/symbolic.h"

namespace ortrain {
namespace {

/// The powers that exporters write for squares and roots, as cheaper arithmetic.
Value simplify_power(Value base, double exponent) {
    if (exponent == 1) return base;
    if (exponent == 2) return base * base;
    if (exponent == 3) return base * base * base;
    if (exponent == 0.5 && is_float(base.dtype())) return sqrt(base);
    if (exponent == -1 && is_float(base.dtype())) return 1 / base;
    return {};
}

/// Rules with a uniform operand. The result may be smaller than the node's, which that operand broadcast.
Value simplify_uniform(ScalarOp function, Inputs in) {
    const auto is = [&](int operand, double number) { return uniform_number(in[operand]) == number; };
    switch (function) {
        case ScalarOp::Add: return is(1, 0) ? in[0] : is(0, 0) ? in[1] : Value{};
        case ScalarOp::Mul: return is(1, 1) ? in[0] : is(0, 1) ? in[1] : Value{};
        case ScalarOp::Sub: return is(1, 0) ? in[0] : Value{};
        case ScalarOp::Div: return is(1, 1) ? in[0] : Value{};
        case ScalarOp::Where: return is(0, 1) ? in[1] : is(0, 0) ? in[2] : Value{};
        case ScalarOp::Pow: {
            const auto exponent = uniform_number(in[1]);
            return exponent ? simplify_power(in[0], *exponent) : Value{};
        }
        default: return {};
    }
}

/// dy where `wins`, half of it where the two operands tie, and nothing elsewhere.
Value share(Value wins, Value ties, Value dy) { return where(wins, dy, where(ties, dy * 0.5, 0)); }

/// Holds each row of scalar.def to one gradient for each operand.
template <size_t arity, size_t count>
Gradients one_for_each(const std::array<Value, count>& gradients) {
    static_assert(count == arity, "a scalar operation needs a gradient, or `zero`, for each operand");
    return {gradients.begin(), gradients.end()};
}

}  // namespace

Type op::Pointwise::infer(Inputs inputs) const {
    ensure(std::ssize(inputs) == arity(function), "a pointwise node has the wrong number of inputs");
    const bool chooses = function == ScalarOp::Where;
    if (chooses && inputs[0].dtype() != DType::Bool) {
        throw bad_input("a condition must be bool, not {}", inputs[0].dtype());
    }
    Type result{inputs.back().dtype(), inputs[0].shape()};
    for (const Value operand : inputs.subspan(chooses ? 1 : 0)) {
        if (operand.dtype() != result.dtype) {
            throw bad_input("{} cannot mix {} and {}", function, operand.dtype(), result.dtype);
        }
        result.shape = broadcast_shapes(result.shape, operand.shape());
    }
    if (!is_defined_on(function, result.dtype))
        throw bad_input("{} is not defined on {}", function, result.dtype);
    if (function == ScalarOp::Cast) result.dtype = cast_to;
    if (is_comparison(function)) result.dtype = DType::Bool;
    return result;
}

Value op::Pointwise::simplify(const Node& node) const {
    if (const Value known = apply_known(node, function)) return known;
    if (function == ScalarOp::Cast) {
        if (node.input().dtype() == cast_to) return node.input();
        const auto* single = made_by<op::Constant>(node.input());
        return single && single->value.size() == 1 ? constant(*node.graph, single->value.cast(cast_to))
                                                   : Value{};
    }
    const Value simpler = simplify_uniform(function, node.inputs);
    return simpler ? ortrain::expand(simpler, node.types[0].shape) : Value{};
}

Gradients op::Pointwise::gradient(const Node& node, Value dy) const {
    using enum ScalarOp;
    const Value a = node.input(0);
    const Value b = node.inputs.size() > 1 ? node.input(1) : Value();
    const Value y = node.output();
    const Value zero;
    // NOLINTBEGIN(bugprone-branch-clone)
    switch (function) {
#define SCALAR_OP(name, arity, types, onnx, ...) \
    case ScalarOp::name: return one_for_each<arity>(std::array{__VA_ARGS__});
#include "ops/scalar.def"
    }
    // NOLINTEND(bugprone-branch-clone)
    bug("a scalar operation is unknown");
}

Value pointwise(ScalarOp function, std::initializer_list<Operand> operands) {
    const auto typed = std::span(operands).subspan(function == ScalarOp::Where ? 1 : 0);
    const auto model =
        std::ranges::find_if(typed, [](const Operand& operand) { return bool(operand.value); });
    ensure(model != typed.end(), "numbers need a value beside them, to give them a type");

    Graph& graph = model->value.graph();
    Values inputs;
    for (const Operand& operand : operands) {
        inputs.push_back(operand.value ? operand.value : scalar(graph, model->value.dtype(), operand.number));
    }
    return graph.add(op::Pointwise{function}, std::move(inputs));
}

bool is_pointwise(Value x, ScalarOp function) {
    const auto* maker = made_by<op::Pointwise>(x);
    return maker && maker->function == function;
}

Value cast(Value x, DType dtype) { return x.graph().add(op::Pointwise{ScalarOp::Cast, dtype}, {x}); }

Value stop_gradient(Value x) { return x.graph().add(op::StopGradient{}, {x}); }

Value clip(Value x, Operand low, Operand high) {
    const Value raised = where(x < low, low, x);
    return where(raised > high, high, raised);
}

Value softplus(Value x) { return max(x, 0) + log1p(exp(-abs(x))); }

}  // namespace ortrain
