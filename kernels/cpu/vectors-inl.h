// Compiled once for each of Highway's targets.
#if defined(ORTRAIN_VECTORS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef ORTRAIN_VECTORS_INL_H
#undef ORTRAIN_VECTORS_INL_H
#else
#define ORTRAIN_VECTORS_INL_H
#endif

#include <hwy/highway.h>

#include <array>
#include <cstdint>

#include "base/dtype.h"

/// Arrays of vectors stay in registers only if every loop over them is unrolled.
#define ORTRAIN_UNROLLED _Pragma("GCC unroll 64")

HWY_BEFORE_NAMESPACE();
/// The vector of floats that all kernels work with.
namespace ortrain::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

using FloatTag = hn::CappedTag<float, 16>;
using Floats = hn::Vec<FloatTag>;
constexpr FloatTag floats;
constexpr hn::RebindToSigned<FloatTag> ints;
constexpr int64_t lanes = hn::MaxLanes(floats);

constexpr bool is_neon = HWY_ARCH_ARM_A64;  // which has no other target
constexpr int vector_registers = lanes == 16 || is_neon ? 32 : 16;

HWY_INLINE Floats splat(float value) { return hn::Set(floats, value); }
HWY_INLINE Floats load(const float* from) { return hn::LoadU(floats, from); }
HWY_INLINE void store(Floats x, float* to) { hn::StoreU(x, floats, to); }

/// The first `count` lanes, or all if there are fewer. The others load as zero.
HWY_INLINE Floats load(const float* from, int64_t count) {
    return count >= lanes ? load(from) : hn::LoadN(floats, from, count);
}

HWY_INLINE void store(Floats x, float* to, int64_t count) {
    count >= lanes ? store(x, to) : hn::StoreN(x, floats, to, count);
}

// The same for bfloat16 in memory, which is widened as it is loaded and rounded as it is stored.

using Bf16 = hwy::bfloat16_t;

/// Calls `visit` with a float, or with a Bf16 for that type.
HWY_INLINE void with_element_type(DType dtype, const auto& visit) {
    dtype == DType::BF16 ? visit(Bf16{}) : visit(float{});
}

#if HWY_TARGET == HWY_AVX2
/// AVX2 masks pairs of 16-bit lanes. A call here would make an inner loop spill all its sums.
template <class Tag>
HWY_INLINE hn::Vec<Tag> load_few_bits(Tag tag, const uint16_t* from, int64_t count) {
    const hn::Repartition<uint32_t, Tag> pairs;
    const auto even = hn::BitCast(
        tag, hn::MaskedLoad(hn::FirstN(pairs, count / 2), pairs, reinterpret_cast<const uint32_t*>(from)));
    if (count % 2 == 0) return even;
    const auto is_last = hn::Eq(hn::Iota(tag, 0), hn::Set(tag, count - 1));
    return hn::IfThenElse(is_last, hn::Set(tag, from[count - 1]), even);
}
#else
/// Where 16-bit lanes have no masks, a partial vector takes too much code to inline.
template <class Tag>
HWY_NOINLINE hn::Vec<Tag> load_few_bits(Tag tag, const uint16_t* from, int64_t count) {
    return hn::LoadN(tag, from, count);
}
#endif

template <class Tag>
HWY_NOINLINE void store_few_bits(hn::Vec<Tag> bits, Tag tag, uint16_t* to, int64_t count) {
    hn::StoreN(bits, tag, to, count);
}

template <class Tag>
HWY_INLINE hn::Vec<Tag> load_bits(Tag tag, const Bf16* from, int64_t count) {
    const auto* bits = reinterpret_cast<const uint16_t*>(from);
    if (count >= static_cast<int64_t>(hn::MaxLanes(tag))) return hn::LoadU(tag, bits);
    return lanes == 16 ? hn::LoadN(tag, bits, count) : load_few_bits(tag, bits, count);
}

template <class Tag>
HWY_INLINE void store_bits(hn::Vec<Tag> bits, Tag tag, Bf16* to, int64_t count) {
    auto* place = reinterpret_cast<uint16_t*>(to);
    if (count >= static_cast<int64_t>(hn::MaxLanes(tag))) return hn::StoreU(bits, tag, place);
    lanes == 16 ? hn::StoreN(bits, tag, place, count) : store_few_bits(bits, tag, place, count);
}

HWY_INLINE Floats load(const Bf16* from, int64_t count = lanes) {
    const auto bits = load_bits(hn::Rebind<uint16_t, FloatTag>(), from, count);
    return hn::BitCast(floats, hn::ShiftLeft<16>(hn::PromoteTo(hn::RebindToUnsigned<FloatTag>(), bits)));
}

HWY_INLINE void store(Floats x, Bf16* to, int64_t count = lanes) {
    const hn::Rebind<uint16_t, FloatTag> tag;
    store_bits(hn::BitCast(tag, hn::DemoteTo(hn::Rebind<Bf16, FloatTag>(), x)), tag, to, count);
}

/// Four floats from every fourth row. Loading moves them between a vector's blocks for less than shuffling
/// would.
template <class Tag>
HWY_INLINE hn::Vec<Tag> load_fours(Tag tag, const float* from, int64_t stride) {
    if constexpr (hn::MaxLanes(tag) == 4) {
        return hn::LoadU(tag, from);
    } else {
        const hn::Half<Tag> half;
        return hn::Combine(tag, load_fours(half, from + hn::MaxLanes(half) * stride, stride),
                           load_fours(half, from, stride));
    }
}

template <class Tag>
HWY_INLINE void store_fours(hn::Vec<Tag> x, Tag tag, float* to, int64_t stride) {
    if constexpr (hn::MaxLanes(tag) == 4) {
        hn::StoreU(x, tag, to);
    } else {
        const hn::Half<Tag> half;
        store_fours(hn::LowerHalf(half, x), half, to, stride);
        store_fours(hn::UpperHalf(half, x), half, to + hn::MaxLanes(half) * stride, stride);
    }
}

/// Two perfect shuffles transpose the 4 x 4 in each block of four lanes.
HWY_INLINE std::array<Floats, 4> transposed_blocks(std::array<Floats, 4> x) {
    ORTRAIN_UNROLLED for (int round = 0; round < 2; ++round) {
        x = {hn::InterleaveLower(floats, x[0], x[2]), hn::InterleaveUpper(floats, x[0], x[2]),
             hn::InterleaveLower(floats, x[1], x[3]), hn::InterleaveUpper(floats, x[1], x[3])};
    }
    return x;
}

/// Four columns of `lanes` rows.
HWY_INLINE std::array<Floats, 4> transposed_fours(const float* from, int64_t stride) {
    std::array<Floats, 4> x;
    ORTRAIN_UNROLLED for (int i = 0; i < 4; ++i) x[i] = load_fours(floats, from + i * stride, stride);
    return transposed_blocks(x);
}

/// Copies a square of `lanes` rows, so that they become its columns.
HWY_INLINE void transpose_square(const float* from, int64_t from_stride, float* to, int64_t to_stride) {
    ORTRAIN_UNROLLED for (int column = 0; column < lanes; column += 4) {
        const std::array<Floats, 4> x = transposed_fours(from + column, from_stride);
        ORTRAIN_UNROLLED for (int i = 0; i < 4; ++i) store(x[i], to + (column + i) * to_stride);
    }
}

}  // namespace ortrain::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
