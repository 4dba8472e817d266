#pragma once

#include "graph/graph.h"
#include "ops/scalar.h"

namespace ortrain::op {

/// A ScalarOp on each element, with NumPy's broadcasting.
struct Pointwise {
    static constexpr std::string_view name = "Pointwise";
    static constexpr bool broadcasts = true;
    ScalarOp function = ScalarOp::Cast;
    DType cast_to = DType::F32;  ///< for Cast alone

    Type infer(Inputs inputs) const;
    Value simplify(const Node& node) const;
    Gradients gradient(const Node& node, Value dy) const;
    size_t hash() const { return static_cast<size_t>(function); }
    bool operator==(const Pointwise&) const = default;
};

/// The identity, whose result the backward pass takes for a constant.
struct StopGradient {
    static constexpr std::string_view name = "StopGradient";
    static constexpr GradientRule gradient = GradientRule::Zero;

    static Type infer(Inputs inputs) { return inputs[0].type(); }
    bool operator==(const StopGradient&) const = default;
};

}  // namespace ortrain::op

namespace ortrain {

/// A Value, or a number that takes the type of the Value beside it.
struct Operand {
    Operand(Value held) : value(held) {}
    Operand(double held) : number(held) {}

    Value value;
    double number = 0;
};

/// Any ScalarOp but Cast. The functions below are its usual spellings.
Value pointwise(ScalarOp function, std::initializer_list<Operand> operands);

/// Whether the value is the result of that function.
bool is_pointwise(Value x, ScalarOp function);

Value cast(Value x, DType dtype);
Value stop_gradient(Value x);

inline Value operator-(Value x) { return pointwise(ScalarOp::Neg, {x}); }
inline Value operator+(Operand a, Operand b) { return pointwise(ScalarOp::Add, {a, b}); }
inline Value operator-(Operand a, Operand b) { return pointwise(ScalarOp::Sub, {a, b}); }
inline Value operator*(Operand a, Operand b) { return pointwise(ScalarOp::Mul, {a, b}); }
inline Value operator/(Operand a, Operand b) { return pointwise(ScalarOp::Div, {a, b}); }
inline Value pow(Operand a, Operand b) { return pointwise(ScalarOp::Pow, {a, b}); }

/// Equal operands share the gradient, as in PyTorch's maximum and minimum.
inline Value max(Operand a, Operand b) { return pointwise(ScalarOp::Max, {a, b}); }
inline Value min(Operand a, Operand b) { return pointwise(ScalarOp::Min, {a, b}); }

inline Value abs(Value x) { return pointwise(ScalarOp::Abs, {x}); }
inline Value sign(Value x) { return pointwise(ScalarOp::Sign, {x}); }
inline Value relu(Value x) { return pointwise(ScalarOp::Relu, {x}); }
inline Value floor(Value x) { return pointwise(ScalarOp::Floor, {x}); }
inline Value ceil(Value x) { return pointwise(ScalarOp::Ceil, {x}); }
inline Value round(Value x) { return pointwise(ScalarOp::Round, {x}); }
inline Value sqrt(Value x) { return pointwise(ScalarOp::Sqrt, {x}); }
inline Value exp(Value x) { return pointwise(ScalarOp::Exp, {x}); }
inline Value log(Value x) { return pointwise(ScalarOp::Log, {x}); }
inline Value expm1(Value x) { return pointwise(ScalarOp::Expm1, {x}); }
inline Value log1p(Value x) { return pointwise(ScalarOp::Log1p, {x}); }
inline Value tanh(Value x) { return pointwise(ScalarOp::Tanh, {x}); }
inline Value sigmoid(Value x) { return pointwise(ScalarOp::Sigmoid, {x}); }
inline Value erf(Value x) { return pointwise(ScalarOp::Erf, {x}); }
inline Value sin(Value x) { return pointwise(ScalarOp::Sin, {x}); }
inline Value cos(Value x) { return pointwise(ScalarOp::Cos, {x}); }
inline Value square(Value x) { return x * x; }

inline Value equal(Operand a, Operand b) { return pointwise(ScalarOp::Equal, {a, b}); }
inline Value operator<(Operand a, Operand b) { return pointwise(ScalarOp::Less, {a, b}); }
inline Value operator<=(Operand a, Operand b) { return pointwise(ScalarOp::LessOrEqual, {a, b}); }
inline Value operator>(Operand a, Operand b) { return b < a; }
inline Value operator>=(Operand a, Operand b) { return b <= a; }
inline Value operator&(Value a, Value b) { return pointwise(ScalarOp::And, {a, b}); }
inline Value operator|(Value a, Value b) { return pointwise(ScalarOp::Or, {a, b}); }
inline Value logical_not(Value x) { return pointwise(ScalarOp::Not, {x}); }
inline Value is_nan(Value x) { return logical_not(equal(x, x)); }

/// At least one of the two choices is a Value.
inline Value where(Value condition, Operand yes, Operand no) {
    return pointwise(ScalarOp::Where, {condition, yes, no});
}

/// At either end the gradient passes in full, as in PyTorch's clamp. Where low > high, the result is high.
Value clip(Value x, Operand low, Operand high);

/// log(1 + exp(x)) without overflow, and with the right gradient at zero.
Value softplus(Value x);

}  // namespace ortrain
