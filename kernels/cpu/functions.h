#pragma once

#include <array>
#include <numbers>

/// How Exp, Erf and Tanh are approximated. vector_math-inl.h and fused_loop.cpp take the same steps with
/// these numbers, so that a value has the same bits in whichever Map computes it. A maximum's gradient relies
/// on that.
///
/// A polynomial's coefficients start with the highest power.
namespace ortrain::cpu::functions {

/// e^x is 2^n e^r, for the whole number n that leaves the smallest r.
struct Exponential {
    static constexpr float lowest = -104;  ///< where it has reached zero
    static constexpr float highest = 89;   ///< and infinity
    static constexpr float log2e = std::numbers::log2e_v<float>;

    /// In two parts, of which n times the first is exact.
    static constexpr std::array ln2{0x1.62e4p-1F, 1.4286068e-6F};
    static constexpr std::array series{1.0F / 5040, 1.0F / 720, 1.0F / 120, 1.0F / 24,
                                       1.0F / 6,    0.5F,       1.0F,       1.0F};
};

/// An odd function that levels off at 1, as a minimax fit of x P(x^2) / Q(x^2). The relative error is about
/// 4e-7 as float32 evaluates it.
template <size_t terms>
struct SCurve {
    float limit;  ///< where the fit has reached 1
    std::array<float, terms> p;
    std::array<float, terms> q;
};

constexpr SCurve<6> erf{3.925F,
                        {2.0460207e-6F, 2.8484498e-4F, 3.7726052e-3F, 5.2769467e-2F, 0.190595F, 1.1283791F},
                        {3.804778e-5F, 1.1638715e-3F, 1.4983308e-2F, 0.11418324F, 0.50224316F, 1.0F}};

constexpr SCurve<5> tanh{9.25F,
                         {1.341982e-8F, 2.066126e-5F, 3.498996e-3F, 0.1338398F, 1.0F},
                         {7.804728e-7F, 3.2910382e-4F, 2.5890205e-2F, 0.467173F, 1.0F}};

}  // namespace ortrain::cpu::functions
