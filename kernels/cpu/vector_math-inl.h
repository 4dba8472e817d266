// Compiled once for each of Highway's targets.
#if defined(ORTRAIN_VECTOR_MATH_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef ORTRAIN_VECTOR_MATH_INL_H
#undef ORTRAIN_VECTOR_MATH_INL_H
#else
#define ORTRAIN_VECTOR_MATH_INL_H
#endif

#include <hwy/contrib/math/math-inl.h>
#include <hwy/highway.h>

#include <array>
#include <limits>
#include <numbers>
#include <span>

#include "kernels/cpu/functions.h"
#include "kernels/cpu/vectors-inl.h"
#include "ops/scalar.h"

HWY_BEFORE_NAMESPACE();
/// The ScalarOps on vectors of floats, where a bool is 0 or 1. Highway's own functions hold only on part of
/// the number line, and are extended here to all of it.
namespace ortrain::cpu::HWY_NAMESPACE {

HWY_INLINE Floats truth(hn::Mask<FloatTag> mask) { return hn::IfThenElseZero(mask, splat(1)); }
HWY_INLINE Floats keep_nan(Floats x, Floats y) { return hn::IfThenElse(hn::IsNaN(x), x, y); }

/// The coefficients start with the highest power.
HWY_INLINE Floats polynomial(Floats x, const auto& coefficients) {
    Floats sum = splat(coefficients[0]);
    const size_t terms = coefficients.size();
    ORTRAIN_UNROLLED for (size_t i = 1; i < terms; ++i) sum = hn::MulAdd(sum, x, splat(coefficients[i]));
    return sum;
}

/// For x <= 0 or NaN, in fewer instructions than the general case. What would be denormal is zero.
HWY_INLINE Floats exp_of_negative(Floats x) {
    // Adding this leaves the nearest integer, plus the exponent's bias, in the lowest bits.
    const Floats rounder = splat(0x1.8p23F + 127);
    const Floats biased = hn::MulAdd(x, splat(std::numbers::log2e_v<float>), rounder);
    const Floats n = hn::Sub(biased, rounder);
    const Floats r = hn::NegMulAdd(n, splat(1.4286068e-6F), hn::NegMulAdd(n, splat(0x1.62e4p-1F), x));
    const Floats power = hn::BitCast(floats, hn::ShiftLeft<23>(hn::BitCast(ints, biased)));
    const Floats series =
        polynomial(r, std::array{1.0F / 720, 1.0F / 120, 1.0F / 24, 1.0F / 6, 0.5F, 1.0F, 1.0F});
    return hn::IfThenZeroElse(hn::Lt(x, splat(-87)), hn::Mul(series, power));
}

/// x as n ln 2 + r.
struct Reduced {
    Floats n;
    Floats r;
};

HWY_INLINE Reduced reduced_for_exp(Floats x) {
    using functions::Exponential;
    Floats r = hn::Clamp(x, splat(Exponential::lowest), splat(Exponential::highest));
    const Floats n = hn::Round(hn::Mul(r, splat(Exponential::log2e)));
    ORTRAIN_UNROLLED for (const float part : Exponential::ln2) r = hn::NegMulAdd(n, splat(part), r);
    return {n, r};
}

HWY_INLINE Floats exp(Floats x) {
    const auto [n, r] = reduced_for_exp(x);
    return keep_nan(x, hn::MulByFloorPow2(polynomial(r, functions::Exponential::series), n));
}

/// 2^n (e^r - 1) + (2^n - 1), in which nothing cancels. Near overflow 2^n may be infinite before the result
/// is.
HWY_INLINE Floats expm1(Floats x) {
    const auto [n, r] = reduced_for_exp(x);
    const Floats small = hn::Mul(r, polynomial(r, std::span(functions::Exponential::series).first<7>()));
    const Floats power = hn::MulByFloorPow2(splat(1), n);
    const Floats large = hn::MulByFloorPow2(hn::Add(small, splat(1)), n);
    return keep_nan(
        x, hn::IfThenElse(hn::Gt(n, splat(100)), large, hn::MulAdd(power, small, hn::Sub(power, splat(1)))));
}

/// Mends `y`, the logarithm of `x`, outside the positive numbers.
HWY_INLINE Floats with_log_limits(Floats x, Floats y) {
    const Floats infinity = splat(std::numeric_limits<float>::infinity());
    const Floats otherwise = hn::IfThenElse(hn::Eq(x, splat(0)), hn::Neg(infinity), hn::NaN(floats));
    return hn::IfThenElse(hn::Gt(x, splat(0)), hn::IfThenElse(hn::Eq(x, infinity), x, y), otherwise);
}

HWY_INLINE Floats log(Floats x) { return with_log_limits(x, hn::Log(floats, x)); }
HWY_INLINE Floats log1p(Floats x) { return with_log_limits(hn::Add(x, splat(1)), hn::Log1p(floats, x)); }
HWY_INLINE Floats sigmoid(Floats x) { return hn::Div(splat(1), hn::Add(splat(1), exp(hn::Neg(x)))); }

HWY_INLINE Floats on_curve(const auto& curve, Floats x) {
    const Floats within = hn::Clamp(x, splat(-curve.limit), splat(curve.limit));
    const Floats square = hn::Mul(within, within);
    const Floats y = hn::Div(hn::Mul(within, polynomial(square, curve.p)), polynomial(square, curve.q));
    return keep_nan(x, hn::Clamp(y, splat(-1), splat(1)));
}

/// The vector formulas. An operation that has none here returns void, and runs on the scalar loop.
template <ScalarOp op>
HWY_INLINE auto compute(Floats x) {
    using enum ScalarOp;
    if constexpr (op == Neg) return hn::Neg(x);
    if constexpr (op == Abs) return hn::Abs(x);
    if constexpr (op == Sign)
        return hn::IfThenElse(hn::Gt(hn::Abs(x), splat(0)), hn::CopySign(splat(1), x), x);
    if constexpr (op == Relu) return hn::IfThenZeroElse(hn::Lt(x, splat(0)), x);
    if constexpr (op == Floor) return hn::Floor(x);
    if constexpr (op == Ceil) return hn::Ceil(x);
    if constexpr (op == Round) return hn::Round(x);
    if constexpr (op == Sqrt) return hn::Sqrt(x);
    if constexpr (op == Exp) return exp(x);
    if constexpr (op == Expm1) return expm1(x);
    if constexpr (op == Log) return log(x);
    if constexpr (op == Tanh) return on_curve(functions::tanh, x);
    if constexpr (op == Sigmoid) return sigmoid(x);
    if constexpr (op == Erf) return on_curve(functions::erf, x);
    if constexpr (op == Log1p) return log1p(x);
    if constexpr (op == Not) return truth(hn::Eq(x, splat(0)));
}

template <ScalarOp op>
HWY_INLINE auto compute(Floats a, Floats b) {
    using enum ScalarOp;
    if constexpr (op == And || op == Mul) return hn::Mul(a, b);
    if constexpr (op == Add) return hn::Add(a, b);
    if constexpr (op == Sub) return hn::Sub(a, b);
    if constexpr (op == Div) return hn::Div(a, b);
    if constexpr (op == Max) return keep_nan(b, hn::IfThenElse(hn::Lt(a, b), b, a));
    if constexpr (op == Min) return keep_nan(b, hn::IfThenElse(hn::Lt(b, a), b, a));
    if constexpr (op == Or) return hn::Max(a, b);
    if constexpr (op == Xor) return truth(hn::Ne(a, b));
    if constexpr (op == Equal) return truth(hn::Eq(a, b));
    if constexpr (op == Less) return truth(hn::Lt(a, b));
    if constexpr (op == LessOrEqual) return truth(hn::Le(a, b));
}

}  // namespace ortrain::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
