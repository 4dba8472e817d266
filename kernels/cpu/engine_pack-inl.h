// Compiled once for each of Highway's targets.
#if defined(ORTRAIN_ENGINE_PACK_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef ORTRAIN_ENGINE_PACK_INL_H
#undef ORTRAIN_ENGINE_PACK_INL_H
#else
#define ORTRAIN_ENGINE_PACK_INL_H
#endif

#include <cmath>

#include "kernels/cpu/engine.h"
#include "kernels/cpu/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
/// Packing for the bf16 engines, from float32 or bfloat16 in one step. A line is a row of A or a column of
/// B. Words are made in squares of `lanes` lines, which are transposed if the source lies the other way.
namespace ortrain::cpu::HWY_NAMESPACE {

constexpr hn::RebindToUnsigned<FloatTag> words;
constexpr hn::Repartition<uint16_t, FloatTag> shorts;

/// Words of the lower halves of each lane, with `even` in the lower half.
HWY_INLINE Floats interleave(hn::Vec<decltype(words)> even, hn::Vec<decltype(words)> odd) {
    return hn::BitCast(floats,
                       hn::OddEven(hn::BitCast(shorts, hn::ShiftLeft<16>(odd)), hn::BitCast(shorts, even)));
}

// A format makes a vector of words `along` one line, from `per_word * lanes` neighbours of which those past
// the count are zero, or `across` `lanes` lines, from their elements at `per_word` neighbouring places of K.

struct Float32Format {
    static constexpr int64_t per_word = 1;
    static constexpr bool is_scaled = false;

    static HWY_INLINE Floats along(const auto* from, int64_t count, Floats /*scale*/) {
        return load(from, count);
    }
};

struct Bf16Format {
    static constexpr int64_t per_word = 2;
    static constexpr bool is_scaled = false;

    /// Rounds two vectors to one, in order. Every engine of this format on AVX-512 has the instruction.
    static HWY_INLINE Floats round(Floats lower, Floats upper) {
#if HWY_TARGET == HWY_AVX3
        asm("vcvtne2ps2bf16 %0, %1, %0" : "+v"(lower.raw) : "v"(upper.raw));
        return lower;
#else
        return hn::BitCast(floats, hn::OrderedDemote2To(hn::Repartition<Bf16, FloatTag>(), lower, upper));
#endif
    }

    static HWY_INLINE Floats along(const float* from, int64_t count, Floats /*scale*/) {
        return round(load(from, count), count > lanes ? load(from + lanes, count - lanes) : splat(0));
    }

    static HWY_INLINE Floats along(const Bf16* from, int64_t count, Floats /*scale*/) {
        return hn::BitCast(floats, load_bits(shorts, from, count));
    }

    static HWY_INLINE Floats across(Floats even, Floats odd, Floats /*scales*/, float /*source*/) {
        const auto both = hn::BitCast(shorts, round(even, odd));
        return interleave(hn::PromoteLowerTo(words, both), hn::PromoteUpperTo(words, both));
    }

    static HWY_INLINE Floats across(Floats even, Floats odd, Floats /*scales*/, Bf16 /*source*/) {
        return hn::Or(hn::BitCast(floats, hn::ShiftRight<16>(hn::BitCast(words, even))), odd);
    }
};

/// Each line is scaled by a power of two, which is exact, to an L2 norm whose square fits an int32. By
/// Cauchy-Schwarz, no sum of products can then overflow.
struct Int16Format {
    static constexpr int64_t per_word = 2;
    static constexpr bool is_scaled = true;

    static HWY_INLINE auto round(Floats x, Floats scale) {
#if HWY_ARCH_X86
        return hn::NearestIntInRange(ints, hn::Mul(x, scale));
#else
        return hn::NearestInt(hn::Mul(x, scale));
#endif
    }

    template <class T>
    static HWY_INLINE Floats along(const T* from, int64_t count, Floats scale) {
        const Floats upper = count > lanes ? load(from + lanes, count - lanes) : splat(0);
        return hn::BitCast(floats,
                           hn::OrderedDemote2To(hn::Repartition<int16_t, FloatTag>(),
                                                round(load(from, count), scale), round(upper, scale)));
    }

    static HWY_INLINE Floats across(Floats even, Floats odd, Floats scales, auto /*source*/) {
        return interleave(hn::BitCast(words, round(even, scales)), hn::BitCast(words, round(odd, scales)));
    }
};

/// What the scales of some lines are found from.
struct Magnitudes {
    Floats largest;
    Floats squares;

    HWY_INLINE void take(Floats x) {
        largest = hn::Max(largest, hn::Abs(x));
        squares = hn::MulAdd(x, x, squares);
    }

    /// What to multiply each line's integers by. It is NaN for a line that is not finite.
    HWY_INLINE Floats unit(int64_t depth) const {
        constexpr float most_norm = 46000;  // leaves room for rounding below the root of 2^31
        // Squares of extreme numbers overflow or vanish, so a bound stands in for their norm.
        const auto is_ordinary = hn::And(hn::Gt(largest, splat(0x1p-50F)), hn::Lt(largest, splat(0x1p50F)));
        const Floats by_norm =
            hn::IfThenElse(is_ordinary, hn::Mul(hn::Sqrt(squares), splat(1 / most_norm)),
                           hn::Mul(largest, splat(std::sqrt(static_cast<float>(depth)) / most_norm)));
        const Floats least =
            hn::Max(hn::Max(by_norm, hn::Mul(largest, splat(1.0F / 32767))), splat(0x1p-126F));
        const Floats exponent = splat(INFINITY);
        return hn::IfThenElse(hn::Or(hn::IsNaN(squares), hn::IsInf(largest)), splat(NAN),
                              hn::And(hn::Add(least, least), exponent));
    }
};

/// Where words go: into a packed A, or else into a packed B.
struct Destination {
    const PackedA* a = nullptr;
    const PackedB* b = nullptr;

    float* at(int64_t line, int64_t word) const { return a ? a->words.at(line, word) : b->at(word, line); }
    int64_t stride() const { return a ? a->words.row_stride : panel_columns; }
    int64_t words() const { return a ? a->words.columns : b->rows; }
    float* scales() const { return a ? a->scales : b->scales; }
};

/// Stores `vector(i)` for each row of a square, or for each column if it `transposes`.
HWY_INLINE void store_square(bool transposes, float* to, int64_t stride, const auto& vector) {
    HWY_ALIGN std::array<float, lanes * lanes> square;
    float* row = transposes ? square.data() : to;
    const int64_t step = transposes ? lanes : stride;
    for (int64_t i = 0; i < lanes; ++i, row += step) store(vector(i), row);
    if (transposes) transpose_square(square.data(), lanes, to, stride);
}

/// Finds the units of `lanes` lines that are contiguous.
template <class T>
HWY_INLINE void measure_along(const std::array<const T*, lanes>& lines, int64_t depth, float* units) {
    HWY_ALIGN std::array<float, lanes> largest;
    HWY_ALIGN std::array<float, lanes> squares;
    for (int64_t i = 0; i < lanes; i += 4) {
        std::array<Magnitudes, 4> four;
        ORTRAIN_UNROLLED for (Magnitudes& one : four) one = {splat(0), splat(0)};
        for (int64_t k = 0; k < depth; k += lanes) {
            ORTRAIN_UNROLLED for (int j = 0; j < 4; ++j) four[j].take(load(lines[i + j] + k, depth - k));
        }
        ORTRAIN_UNROLLED for (int j = 0; j < 4; ++j) {
            largest[i + j] = hn::ReduceMax(floats, four[j].largest);
            squares[i + j] = hn::ReduceSum(floats, four[j].squares);
        }
    }
    store(Magnitudes{load(largest.data()), load(squares.data())}.unit(depth), units);
}

/// `source` has a row for each line. The last line stands in for those that would fill its square.
template <class Format, class T>
HWY_NOINLINE HWY_FLATTEN void pack_along(const StoredMatrix& source, const Destination to) {
    constexpr int64_t side = Format::per_word * lanes;  // of a square, along K
    const int64_t depth = source.columns.extent;
    for (int64_t first = 0; first < source.rows.extent; first += lanes) {
        std::array<const T*, lanes> lines;
        for (int64_t i = 0; i < lanes; ++i)
            lines[i] = source.row<T>(std::min(first + i, source.rows.extent - 1));
        HWY_ALIGN std::array<float, lanes> scales{};
        if constexpr (Format::is_scaled) {
            measure_along(lines, depth, to.scales() + first);
            store(hn::Div(splat(1), load(to.scales() + first)), scales.data());
        }
        for (int64_t word = 0; word < to.words(); word += lanes) {
            const int64_t k = Format::per_word * word;
            store_square(to.b, to.at(first, word), to.stride(), [&](int64_t i) HWY_ATTR {
                if (depth - k >= side) return Format::along(lines[i] + k, side, splat(scales[i]));
                return k < depth ? Format::along(lines[i] + k, depth - k, splat(scales[i])) : splat(0);
            });
        }
    }
}

/// Finds the units of the lines that are the columns of `source`, a few cache lines of each row at a time.
template <class T>
HWY_INLINE void measure_across(const StoredMatrix& source, float* units) {
    constexpr int vectors = 4;
    for (int64_t first = 0; first < source.columns.extent; first += vectors * lanes) {
        const int64_t left = source.columns.extent - first;
        std::array<Magnitudes, vectors> some;
        ORTRAIN_UNROLLED for (Magnitudes& one : some) one = {splat(0), splat(0)};
        for (int64_t k = 0; k < source.rows.extent; ++k) {
            const T* row = source.row<T>(k) + first;
            ORTRAIN_UNROLLED for (int j = 0; j < vectors; ++j) {
                if (j * lanes < left) some[j].take(load(row + j * lanes, left - j * lanes));
            }
        }
        ORTRAIN_UNROLLED for (int j = 0; j < vectors; ++j) {
            if (j * lanes < left) store(some[j].unit(source.rows.extent), units + first + j * lanes);
        }
    }
}

/// `source` has a column for each line.
template <class Format, class T>
HWY_NOINLINE HWY_FLATTEN void pack_across(const StoredMatrix& source, const Destination to) {
    constexpr int64_t side = Format::per_word * lanes;
    if constexpr (Format::is_scaled) measure_across<T>(source, to.scales());
    for (int64_t word = 0; word < to.words(); word += lanes) {
        const int64_t depth = std::min(source.rows.extent - Format::per_word * word, side);
        std::array<const T*, side> rows;
        for (int64_t k = 0; k < depth; ++k) rows[k] = source.row<T>(Format::per_word * word + k);
        for (int64_t first = 0; first < source.columns.extent; first += lanes) {
            const int64_t left = source.columns.extent - first;
            const Floats scales = Format::is_scaled ? hn::Div(splat(1), load(to.scales() + first)) : splat(1);
            const auto whole_row = [&](int64_t k) HWY_ATTR { return load(rows[k] + first); };
            const auto partial_row = [&](int64_t k) HWY_ATTR {
                return k < depth ? load(rows[k] + first, left) : splat(0);
            };
            const auto words_from = [&](const auto& row, int64_t i) HWY_ATTR {
                if constexpr (Format::per_word == 1) {
                    return row(i);
                } else {
                    return Format::across(row(2 * i), row(2 * i + 1), scales, T{});
                }
            };
            const bool is_whole = depth == side && left >= lanes;
            store_square(to.a, to.at(first, word), to.stride(), [&](int64_t i) HWY_ATTR {
                return is_whole ? words_from(whole_row, i) : words_from(partial_row, i);
            });
        }
    }
}

/// `lines` has a row for each line.
template <class Format>
void pack_lines(const StoredMatrix& lines, Destination to) {
    const bool is_bf16 = lines.dtype == DType::BF16;
    if (lines.columns.is_contiguous())
        return (is_bf16 ? pack_along<Format, Bf16> : pack_along<Format, float>)(lines, to);
    (is_bf16 ? pack_across<Format, Bf16> : pack_across<Format, float>)(lines.transposed(), to);
}

template <class Format>
void pack_a(const StoredMatrix& a, const PackedA& into) {
    pack_lines<Format>(a, {.a = &into});
}

template <class Format>
void pack_b(const StoredMatrix& b, const PackedB& into) {
    pack_lines<Format>(b.transposed(), {.b = &into});
}

}  // namespace ortrain::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
