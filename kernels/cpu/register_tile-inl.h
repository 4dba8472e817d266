// Compiled once for each of Highway's targets.
#if defined(ORTRAIN_REGISTER_TILE_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef ORTRAIN_REGISTER_TILE_INL_H
#undef ORTRAIN_REGISTER_TILE_INL_H
#else
#define ORTRAIN_REGISTER_TILE_INL_H
#endif

#include "kernels/cpu/sgemm.h"
#include "kernels/cpu/vectors-inl.h"

#if HWY_ARCH_ARM_A64
#include "kernels/cpu/neon_tile.h"
#endif

HWY_BEFORE_NAMESPACE();
/// The inner loop of every engine that computes in vector registers.
namespace ortrain::cpu::HWY_NAMESPACE {

/// The tile whose sums stay in registers, MR x NR: 6 x 64 with AVX-512, and 6 x 16 with AVX2 or NEON. The
/// same sums as 12 x 32 would take two more loads for each step, and a tenth more time on Intel's cores.
constexpr int tile_rows = 6;
constexpr int tile_vectors = lanes == 16 || is_neon ? 4 : 2;

/// The steps along the shared axis from one prefetch to the next.
constexpr int64_t unrolling = 4;

struct Fma {
    static HWY_INLINE void add(Floats& sum, Floats a, Floats b) {
#if HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX2
        // Left to choose among the instruction's forms, GCC moves the sums from register to register.
        asm("vfmadd231ps %2, %1, %0" : "+v"(sum.raw) : "v"(a.raw), "v"(b.raw));
#else
        sum = hn::MulAdd(a, b, sum);
#endif
    }
};

/// The sums of one tile of C. `MultiplyAdd::add(sum, a, b)` takes in one word of each operand.
template <int rows, int vectors, class MultiplyAdd, bool a_by_rows = true>
class Sums {
public:
    HWY_INLINE Sums(const float* a, int64_t a_stride, const float* b, int64_t b_stride)
        : step_(a_stride * sizeof(float)), three_steps_(3 * step_), b_(b), b_stride_(b_stride) {
        ORTRAIN_UNROLLED for (int i = 0; i < bases; ++i) a_[i] = a + 4 * i * a_stride;
        ORTRAIN_UNROLLED for (int i = 0; i < rows * vectors; ++i) sums_[i] = splat(0);
    }

    /// Takes in the next columns of `a` and rows of `b`.
    template <int steps>
    HWY_INLINE void advance() {
#if HWY_ARCH_ARM_A64
        if constexpr (std::is_base_of_v<Fma, MultiplyAdd> && (a_by_rows || rows >= lanes))
            return advance_by_lanes<steps>();
#endif
        ORTRAIN_UNROLLED for (int k = 0; k < steps; ++k) {
            std::array<Floats, vectors> b;
            ORTRAIN_UNROLLED for (int j = 0; j < vectors; ++j) {
                const float* from = b_ + k * panel_columns + j * (lanes == panel_columns ? b_stride_ : lanes);
                b[j] = load(from);
                // With AVX-512 that would be a prefetch for each load, which costs more than it saves.
                if (lanes < line_floats && j == 0) __builtin_prefetch(from + 8 * panel_columns);
            }
            ORTRAIN_UNROLLED for (int i = 0; i < rows; ++i) {
                const Floats a = splat(a_by_rows ? line(a_[i / 4], i % 4)[k] : line(a_[0], k)[i]);
                ORTRAIN_UNROLLED for (int j = 0; j < vectors; ++j) MultiplyAdd::add(at(i, j), a, b[j]);
            }
        }
        b_ += steps * panel_columns;
        ORTRAIN_UNROLLED for (int i = 0; i < bases; ++i) {
            a_[i] = a_by_rows ? a_[i] + steps : line(a_[i], steps);
            // Unless these seem to change, the compiler keeps every address apart and runs out of registers.
            asm("" : "+r"(a_[i]), "+r"(step_), "+r"(three_steps_));
        }
    }

    HWY_INLINE Floats& at(int row, int vector) { return sums_[row * vectors + vector]; }

    /// Visits (sum, row, vector).
    HWY_INLINE void for_each(const auto& visit) {
        ORTRAIN_UNROLLED for (int i = 0; i < rows; ++i) {
            ORTRAIN_UNROLLED for (int j = 0; j < vectors; ++j) visit(at(i, j), i, j);
        }
    }

private:
    static constexpr int bases = a_by_rows ? (rows + 3) / 4 : 1;

#if HWY_ARCH_ARM_A64
    template <int steps>
    HWY_INLINE void advance_by_lanes() {
        const int64_t stride = step_ / int64_t{sizeof(float)};
        if constexpr (a_by_rows) {
            fmla_by_rows<rows, vectors, steps>(sums_.data(), a_[0], stride, b_);
        } else {
            fmla_by_columns<rows, vectors, steps>(sums_.data(), a_[0], stride, b_);
        }
        a_[0] += steps * (a_by_rows ? 1 : stride);
        b_ += steps * panel_columns;
    }
#endif

    /// A few rows or columns on, in a way that x86 can address without arithmetic.
    HWY_INLINE const float* line(const float* base, int steps) const {
        return as_floats(reinterpret_cast<const std::byte*>(base) +
                         (steps == 3 ? three_steps_ : steps * step_));
    }

    std::array<Floats, rows * vectors> sums_;
    std::array<const float*, bases> a_;
    int64_t step_;  ///< in bytes
    int64_t three_steps_;
    const float* b_;
    int64_t b_stride_;  ///< from one panel to the next
};

}  // namespace ortrain::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
