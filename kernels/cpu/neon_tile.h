#pragma once

#include "kernels/cpu/sgemm.h"
#include "kernels/cpu/vectors-inl.h"

/// The multiply-adds of a register tile on NEON. Its fmla takes one factor from any lane of a register, so A
/// is loaded as vectors: four steps of 6 x 16 are 96 fmla for 22 loads. Arm has one target, and so this is
/// compiled once.
namespace ortrain::cpu::HWY_NAMESPACE {

/// Given the intrinsic, GCC spreads the lane over a register of its own, and unless this is volatile it loads
/// far ahead. Either spills the sums.
template <int lane>
HWY_INLINE void fmla(Floats& sum, Floats a, Floats b) {
    asm volatile("fmla %0.4s, %2.4s, %1.s[%3]" : "+w"(sum.raw) : "w"(a.raw), "w"(b.raw), "i"(lane));
}

/// sum += a[lane] * b. The lane is a constant once the caller's loops are unrolled.
HWY_INLINE void fmla(Floats& sum, Floats a, int lane, Floats b) {
    if (lane == 0) fmla<0>(sum, a, b);
    if (lane == 1) fmla<1>(sum, a, b);
    if (lane == 2) fmla<2>(sum, a, b);
    if (lane == 3) fmla<3>(sum, a, b);
}

/// Vector j in row k of a panel of B.
HWY_INLINE Floats load_panel(const float* b, int k, int j) {
    if (j == 0) __builtin_prefetch(b + (k + 8) * panel_columns);
    return load(b + k * panel_columns + j * lanes);
}

/// For an A that lies by rows: a vector holds all the steps of one row. Six of those and 24 sums leave two
/// registers, so B passes through a vector at a time, one ahead of its use.
template <int rows, int vectors, int steps>
HWY_INLINE void fmla_by_rows(Floats* sums, const float* a, int64_t stride, const float* b) {
    static_assert(steps == 1 || steps == lanes);
    std::array<Floats, rows> row;
    ORTRAIN_UNROLLED for (int i = 0; i < rows; ++i) row[i] =
        steps == 1 ? splat(a[i * stride]) : load(a + i * stride);
    Floats next = load_panel(b, 0, 0);
    ORTRAIN_UNROLLED for (int n = 0; n < steps * vectors; ++n) {
        const Floats current = next;
        if (n + 1 < steps * vectors) next = load_panel(b, (n + 1) / vectors, (n + 1) % vectors);
        ORTRAIN_UNROLLED for (int i = 0; i < rows; ++i)
            fmla(sums[i * vectors + n % vectors], row[i], n / vectors, current);
    }
}

/// For an A that lies by columns: two vectors hold one step of all rows. They overlap, so that nothing below
/// the tile is read.
template <int rows, int vectors, int steps>
HWY_INLINE void fmla_by_columns(Floats* sums, const float* a, int64_t stride, const float* b) {
    static_assert(lanes <= rows && rows <= 2 * lanes);
    constexpr int overhang = rows - lanes;
    ORTRAIN_UNROLLED for (int k = 0; k < steps; ++k) {
        const Floats top = load(a + k * stride);
        const Floats bottom = load(a + k * stride + overhang);
        std::array<Floats, vectors> row;
        ORTRAIN_UNROLLED for (int j = 0; j < vectors; ++j) row[j] = load_panel(b, k, j);
        ORTRAIN_UNROLLED for (int j = 0; j < vectors; ++j) {
            ORTRAIN_UNROLLED for (int i = 0; i < rows; ++i)
                fmla(sums[i * vectors + j], i < lanes ? top : bottom, i < lanes ? i : i - overhang, row[j]);
        }
    }
}

}  // namespace ortrain::cpu::HWY_NAMESPACE
