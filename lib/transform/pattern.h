#pragma once

#include <optional>
#include <utility>
#include <vector>

#include "ops/ops.h"

/// Patterns over a graph, written as the formulas that they match:
///
///     Any x;
///     AnyAxes axes;
///     if (match(y, exp(x) / reduce_sum(exp(x), axes))) return softmax(*x, axes->front());
///
/// A variable takes whatever it first meets, and from then on matches only that, in later patterns too. A
/// match that fails binds nothing. Operands match in the order written, except beside a Number.
namespace ortrain::pattern {

template <class T>
class Variable {
public:
    const T& operator*() const { return value_; }
    const T* operator->() const { return &value_; }

private:
    friend class Bindings;

    T value_{};
    bool is_bound_ = false;
};

using Any = Variable<Value>;
using AnyAxes = Variable<Axes>;

/// A constant that is one number throughout, and does not broadcast the operand beside it.
using Number = Variable<double>;

/// The variables that a match has bound so far.
class Bindings {
public:
    /// False where the variable already holds something else.
    template <class T>
    bool bind(Variable<T>& variable, const T& value) {
        if (variable.is_bound_) return variable.value_ == value;
        variable.value_ = value;
        variable.is_bound_ = true;
        bound_.push_back(&variable.is_bound_);
        return true;
    }

    /// Runs a test, and unbinds what it bound if it fails.
    bool attempt(const auto& test) {
        const size_t before = bound_.size();
        if (test()) return true;
        for (; bound_.size() > before; bound_.pop_back()) *bound_.back() = false;
        return false;
    }

private:
    std::vector<bool*> bound_;
};

/// Holds a `bool(Value, Bindings&)`. Patterns are tried on every node of a graph, so building one allocates
/// nothing.
template <class Test>
struct Pattern {
    explicit Pattern(Test given) : matches(std::move(given)) {}

    Test matches;
};

template <class Test>
Pattern<Test> as_pattern(const Pattern<Test>& pattern) {
    return pattern;
}

inline auto as_pattern(Any& x) {
    return Pattern([&x](Value y, Bindings& bindings) { return bindings.bind(x, y); });
}

inline auto as_pattern(double literal) {
    return Pattern([literal](Value y, Bindings& /*bindings*/) { return uniform_number(y) == literal; });
}

/// An operand in a formula: a pattern, an Any or a literal number.
template <class T>
concept Term = requires(T&& term) { as_pattern(term); };

bool match(Value y, Term auto&& term) {
    Bindings bindings;
    return bindings.attempt([&] { return as_pattern(term).matches(y, bindings); });
}

// ---- What the formulas are built from ----

/// A node that passes a `bool(Value, Bindings&)`, and whose inputs match the terms.
auto node(auto accepts, Term auto&&... terms) {
    return Pattern([accepts, ... inputs = as_pattern(terms)](Value y, Bindings& bindings) {
        int next = 0;
        return accepts(y, bindings) && (inputs.matches(y.node().input(next++), bindings) && ...);
    });
}

/// That operator, whatever its attributes.
template <Operator T>
auto any(Term auto&&... terms) {
    return node([](Value y, Bindings& /*bindings*/) { return made_by<T>(y) != nullptr; }, terms...);
}

auto scalar_op(ScalarOp function, Term auto&&... terms) {
    return node([function](Value y, Bindings& /*bindings*/) { return is_pointwise(y, function); }, terms...);
}

/// `term op number`, or where the function `commutes` also `number op term`.
auto with_number(ScalarOp function, bool commutes, Term auto&& term, Number& number) {
    return Pattern([function, commutes, operand = as_pattern(term), &number](Value y, Bindings& bindings) {
        const auto has_operand_at = [&](int side) {
            const Value x = y.node().input(side);
            const std::optional<double> other = uniform_number(y.node().input(1 - side));
            return other && x.shape() == y.shape() && bindings.attempt([&] {
                return bindings.bind(number, *other) && operand.matches(x, bindings);
            });
        };
        return is_pointwise(y, function) && (has_operand_at(0) || (commutes && has_operand_at(1)));
    });
}

auto reduction(Combine combine, Term auto&& x, AnyAxes& axes) {
    const auto accepts = [combine, &axes](Value y, Bindings& bindings) {
        const auto* op = made_by<op::Reduce>(y);
        return op && op->combine == combine && bindings.bind(axes, op->axes);
    };
    return node(accepts, x);
}

// ---- Formulas, under the names that lib/ops builds them by ----

auto operator+(Term auto&& a, Term auto&& b) { return scalar_op(ScalarOp::Add, a, b); }
auto operator-(Term auto&& a, Term auto&& b) { return scalar_op(ScalarOp::Sub, a, b); }
auto operator*(Term auto&& a, Term auto&& b) { return scalar_op(ScalarOp::Mul, a, b); }
auto operator/(Term auto&& a, Term auto&& b) { return scalar_op(ScalarOp::Div, a, b); }

auto operator+(Term auto&& x, Number& number) { return with_number(ScalarOp::Add, true, x, number); }
auto operator*(Term auto&& x, Number& number) { return with_number(ScalarOp::Mul, true, x, number); }
auto operator/(Term auto&& x, Number& number) { return with_number(ScalarOp::Div, false, x, number); }

auto square(Term auto&& x) { return scalar_op(ScalarOp::Mul, x, x); }
auto sqrt(Term auto&& x) { return scalar_op(ScalarOp::Sqrt, x); }
auto exp(Term auto&& x) { return scalar_op(ScalarOp::Exp, x); }
auto log(Term auto&& x) { return scalar_op(ScalarOp::Log, x); }
auto sigmoid(Term auto&& x) { return scalar_op(ScalarOp::Sigmoid, x); }
auto is_nan(Term auto&& x) { return scalar_op(ScalarOp::Not, scalar_op(ScalarOp::Equal, x, x)); }

auto where(Term auto&& condition, Term auto&& yes, Term auto&& no) {
    return scalar_op(ScalarOp::Where, condition, yes, no);
}

auto reduce_sum(Term auto&& x, AnyAxes& axes) { return reduction(Combine::Sum, x, axes); }
auto reduce_max(Term auto&& x, AnyAxes& axes) { return reduction(Combine::Max, x, axes); }

/// The divisor may be symbolic, so this builds the mean and compares: equal formulas are the same node.
auto reduce_mean(Term auto&& x, AnyAxes& axes) {
    return Pattern([sum = reduce_sum(x, axes), &axes](Value y, Bindings& bindings) {
        return is_pointwise(y, ScalarOp::Div) && sum.matches(y.node().input(), bindings) &&
               y == ortrain::reduce_mean(y.node().input().node().input(), *axes);
    });
}

auto softmax(Term auto&& x, Variable<op::Softmax>& attributes) {
    const auto accepts = [&attributes](Value y, Bindings& bindings) {
        const auto* op = made_by<op::Softmax>(y);
        return op && bindings.bind(attributes, *op);
    };
    return node(accepts, x);
}

auto matmul(Term auto&& a, Term auto&& b) { return any<op::MatMul>(a, b); }

/// To any shape.
auto reshape(Term auto&& x) { return any<op::Reshape>(x); }

auto matrix_transpose(Term auto&& x) {
    const auto accepts = [](Value y, Bindings& /*bindings*/) {
        const auto* op = made_by<op::Transpose>(y);
        if (!op || y.rank() < 2) return false;
        Axes swapped = axis_range(0, y.rank());
        std::swap(swapped.end()[-2], swapped.back());
        return op->axes == swapped;
    };
    return node(accepts, x);
}

}  // namespace ortrain::pattern
