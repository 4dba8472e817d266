// Activation functions. Which side a kink belongs to decides its gradient, and follows PyTorch.

#include "onnx/operators/formulas.h"
#include "onnx/operators/table.h"
#include "ops/ops.h"

namespace ortrain {
namespace {

Value leaky_relu(Value x, Operand slope) { return where(x > 0, x, x * slope); }

/// The exponential never sees the positive side, where an overflow would put NaN in the gradient.
Value elu(Value x, double alpha) { return where(x > 0, x, alpha * expm1(where(x > 0, 0, x))); }

Value selu(Call& call) {
    return call.number("gamma", 1.0507009873554805) *
           elu(call.input(), call.number("alpha", 1.6732632423543772));
}

Value celu(Call& call) {
    const Value x = call.input();
    const double alpha = call.number("alpha", 1);
    return where(x > 0, x, alpha * expm1(where(x > 0, 0, x) / alpha));
}

Value hard_sigmoid(Value x, double alpha, double beta) {
    const Value line = alpha * x + beta;
    return where(line <= 0, 0, where(line >= 1, 1, line));
}

Value shrink(Call& call) {
    const double bias = call.number("bias", 0);
    const double threshold = call.number("lambd", 0.5);
    return through_floats(call.input(), [&](Value x) {
        return where(x < -threshold, x + bias, where(x > threshold, x - bias, 0));
    });
}

Value gelu_as_approximated(Call& call, Value x) {
    return call.choice("approximate", {"none", "tanh"}) == "none" ? gelu(x) : tanh_gelu(x);
}

Value swish(Call& call, Value x) { return x * sigmoid(call.number("alpha", 1) * x); }

template <Value (*activation)(Call&, Value)>
Value gated(Call& call) {
    require(may_be_equal(call.input(0).shape(), call.input(1).shape()), "its inputs must have one shape");
    return cast(activation(call, widened(call.input(0))) * widened(call.input(1)), call.input().dtype());
}

Value plain_softmax(Value x, int axis) { return softmax(x, axis); }

Value hardmax(Value x, int axis) {
    return cast(equal(positions(x.graph(), x.shape(), axis), top_k_indices(x, axis, 1, true)), x.dtype());
}

/// Before opset 13 these act on all the axes from `axis` on, as one.
template <Value (*function)(Value, int)>
Value along_axis(Call& call) {
    const Value x = call.input();
    if (call.opset() >= 13) return function(x, call.axis(x.rank(), -1));
    const int axis = call.axis(x.rank(), 1);
    return reshape(function(flatten(x, axis, x.rank()), axis), x.shape());
}

}  // namespace

OperatorTable activation_operators() {
    // clang-format off
    return {
        {"LeakyRelu", [](Call& c) { return leaky_relu(c.input(), c.number("alpha", 0.01)); }},
        {"PRelu", [](Value x, Value slope) { return leaky_relu(x, slope); }},
        {"ThresholdedRelu", [](Call& c) { return where(c.input() > c.number("alpha", 1), c.input(), 0); }},
        {"Elu", [](Call& c) { return elu(c.input(), c.number("alpha", 1)); }},
        {"Selu", selu},
        {"Celu", celu},
        {"Gelu", [](Call& c) { return gelu_as_approximated(c, c.input()); }},
        {"GeGLU", gated<gelu_as_approximated>},
        {"HardSigmoid", [](Call& c) {
            return hard_sigmoid(c.input(), c.number("alpha", 0.2), c.number("beta", 0.5));
        }},
        {"HardSwish", [](Value x) { return x * hard_sigmoid(x, 1.0 / 6, 0.5); }},
        {"Swish", [](Call& c) { return swish(c, c.input()); }},
        {"SwiGLU", gated<swish>},
        {"Softplus", softplus},
        {"Softsign", [](Value x) { return x / (1 + abs(x)); }},
        {"Mish", [](Value x) { return x * tanh(softplus(x)); }},
        {"Shrink", shrink},
        {"Softmax", along_axis<plain_softmax>},
        {"LogSoftmax", along_axis<log_softmax>},
        {"Hardmax", along_axis<hardmax>, Differentiable::No},
    };
    // clang-format on
}

}  // namespace ortrain
