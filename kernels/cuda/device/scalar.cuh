#pragma once

// The operations of lib/ops/scalar.h that C++ does not spell the same way, and loads and stores.

#include <hardware.cuh>

// ---- Conversions ----

template <class T>
DEVICE T widen(T x) {
    return x;
}
DEVICE float widen(BFloat x) { return __uint_as_float(u32(x.bits) << 16); }

template <class Real>
DEVICE i64 truncated(Real x) {
    constexpr i64 highest = 0x7fffffffffffffff;
    if (x != x) return 0;
    return x >= Real(highest) ? highest : x <= -Real(highest) ? -highest - 1 : i64(x);
}

/// As ONNX's Cast.
template <class To, class From>
DEVICE To cast(From x) {
    if constexpr (is_same<To, From>)
        return x;
    else if constexpr (is_fp16_or_bf16<From>)
        return cast<To>(widen(x));
    else if constexpr (is_same<To, Half>)
        return to_half(float(x));
    else if constexpr (is_same<To, BFloat>)
        return to_bfloat(float(x));
    else if constexpr (is_real<From> && !is_real<To> && !is_same<To, bool>)
        return To(truncated(x));
    else
        return To(x);
}

// ---- Arithmetic ----

/// Integers wrap, which C++ promises only without a sign.
template <class T>
using Wrapping = typename Choice<is_real<T>, T, typename Choice<sizeof(T) == 8, u64, u32>::Type>::Type;

template <class T>
constexpr bool is_signed = T(-1) < T(0);

template <class T>
DEVICE bool is_negative(T a) {
    if constexpr (is_signed<T>)
        return a < 0;
    else
        return false;
}

template <class T>
DEVICE T add(T a, T b) {
    return T(Wrapping<T>(a) + Wrapping<T>(b));
}
template <class T>
DEVICE T subtract(T a, T b) {
    return T(Wrapping<T>(a) - Wrapping<T>(b));
}
template <class T>
DEVICE T multiply(T a, T b) {
    return T(Wrapping<T>(a) * Wrapping<T>(b));
}
template <class T>
DEVICE T negate(T a) {
    return subtract(T(0), a);
}
template <class T>
DEVICE T absolute(T a) {
    return is_negative(a) ? negate(a) : a;
}
template <class T>
DEVICE T sign(T a) {
    return a > 0 ? T(1) : is_negative(a) ? T(-1) : a;
}
template <class T>
DEVICE T relu(T a) {
    return is_negative(a) ? T(0) : a;
}
template <class T>
DEVICE T larger(T a, T b) {
    return a < b || b != b ? b : a;
}
template <class T>
DEVICE T smaller(T a, T b) {
    return b < a || b != b ? b : a;
}

template <class T>
DEVICE T quotient(T a, T b) {
    if (b == 0) return 0;
    return is_signed<T> && b == T(-1) ? negate(a) : T(a / b);
}

template <class T>
DEVICE T rest(T a, T b) {
    return b == 0 ? T(0) : subtract(a, multiply(quotient(a, b), b));
}

template <class T>
DEVICE T power(T base, T exponent) {
    if (is_negative(exponent) && base != 1 && base != T(-1)) return 0;
    T result = 1;
    for (auto bits = Wrapping<T>(exponent); bits != 0; bits >>= 1) {
        if (bits & 1) result = multiply(result, base);
        base = multiply(base, base);
    }
    return result;
}

DEVICE float multiply_add(float a, float b, float c) { return fmaf(a, b, c); }
DEVICE double multiply_add(double a, double b, double c) { return fma(a, b, c); }
template <class T>
DEVICE T multiply_add(T a, T b, T c) {
    return add(multiply(a, b), c);
}

/// The order of TopK and of pools, in which NaN is larger than any number.
template <class T>
DEVICE bool ranks_above(T a, T b) {
    return b < a || (a != a && b == b);
}

template <class T>
DEVICE T highest() {
    if constexpr (is_real<T>)
        return T(__uint_as_float(0x7f800000));
    else
        return T(~u64(0) >> (64 - 8 * sizeof(T) + is_signed<T>));
}

template <class T>
DEVICE T lowest() {
    if constexpr (is_real<T>)
        return -highest<T>();
    else if constexpr (is_signed<T>)
        return T(-highest<T>() - 1);
    else
        return T(0);
}

// ---- How several elements become one ----

#define COMBINE(Name, of_none, of_two)                    \
    struct Name {                                         \
        template <class T>                                \
        static DEVICE T identity() {                      \
            return of_none;                               \
        }                                                 \
        template <class T>                                \
        static DEVICE T join([[maybe_unused]] T a, T b) { \
            return of_two;                                \
        }                                                 \
    }

COMBINE(Replace, T(0), b);
COMBINE(Sum, T(0), add(a, b));
COMBINE(Product, T(1), multiply(a, b));
COMBINE(Max, lowest<T>(), larger(a, b));
COMBINE(Min, highest<T>(), smaller(a, b));

// ---- Packs ----

/// From an address that is aligned as the Pack is.
template <int n, class T>
DEVICE Pack<T, n> load(const T* from) {
    return *reinterpret_cast<const Pack<T, n>*>(from);
}

template <class T, int n>
DEVICE void store(T* to, const Pack<T, n>& pack) {
    *reinterpret_cast<Pack<T, n>*>(to) = pack;
}

template <int n, class T>
DEVICE Pack<T, n> load(const T* from, i64 stride) {
    Pack<T, n> pack;
#pragma unroll
    for (int v = 0; v < n; ++v) pack.at[v] = from[v * stride];
    return pack;
}

template <class T, int n>
DEVICE void store(T* to, const Pack<T, n>& pack, i64 stride) {
#pragma unroll
    for (int v = 0; v < n; ++v) to[v * stride] = pack.at[v];
}

template <int n, class T>
DEVICE Pack<T, n> filled(T value) {
    Pack<T, n> pack;
#pragma unroll
    for (int v = 0; v < n; ++v) pack.at[v] = value;
    return pack;
}

template <class To, class From, int n>
DEVICE Pack<To, n> cast_each(const Pack<From, n>& from) {
    Pack<To, n> pack;
#pragma unroll
    for (int v = 0; v < n; ++v) pack.at[v] = cast<To>(from.at[v]);
    return pack;
}

template <class Combine, class T, class From, int n>
DEVICE void join_each(Pack<T, n>& totals, const Pack<From, n>& next) {
#pragma unroll
    for (int v = 0; v < n; ++v) totals.at[v] = Combine::join(totals.at[v], cast<T>(next.at[v]));
}

/// The value of the lane whose number differs in those bits. The whole warp calls it.
template <class T>
DEVICE T shuffle_xor(T value, int bits) {
    if constexpr (sizeof(T) < 4)
        return T(__shfl_xor_sync(whole_warp, int(value), bits));
    else
        return __shfl_xor_sync(whole_warp, value, bits);
}
