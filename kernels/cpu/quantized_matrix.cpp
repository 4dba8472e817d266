#include "kernels/cpu/quantized_matrix.h"

#include <cstring>

#include "kernels/cpu/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/quantized_matrix.cpp"
#include <hwy/foreach_target.h>

#include "kernels/cpu/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ortrain::cpu::HWY_NAMESPACE {
namespace {

constexpr hn::RebindToUnsigned<FloatTag> words;

/// A vector of codes of a byte each, of which `count` are there to read.
template <class Byte>
struct Bytes {
    static constexpr int bits = 8;

    static HWY_INLINE Floats load(const std::byte* from, int64_t count) {
        const hn::Rebind<Byte, FloatTag> tag;
        const auto* codes = reinterpret_cast<const Byte*>(from);
        const auto bytes = count >= lanes ? hn::LoadU(tag, codes) : hn::LoadN(tag, codes, count);
        return hn::ConvertTo(floats, hn::PromoteTo(ints, bytes));
    }
};

/// Narrower codes fill one or two words. Every lane gets its word, and shifts its own bits down.
template <int width>
struct Bits {
    static constexpr int bits = width;

    static HWY_INLINE Floats load(const std::byte* from, int64_t count) {
        constexpr int64_t bytes = lanes * bits / 8;
        uint64_t packed = 0;
        count >= bytes ? std::memcpy(&packed, from, bytes) : std::memcpy(&packed, from, count);
        const auto shifts = hn::Mul(hn::Iota(words, 0), hn::Set(words, bits));
        const auto word =
            hn::IfThenElse(hn::Lt(shifts, hn::Set(words, 32)), hn::Set(words, static_cast<uint32_t>(packed)),
                           hn::Set(words, static_cast<uint32_t>(packed >> 32)));
        const auto codes =
            hn::And(hn::Shr(word, hn::And(shifts, hn::Set(words, 31))), hn::Set(words, (1 << bits) - 1));
        return hn::ConvertTo(floats, hn::BitCast(ints, codes));
    }
};

template <class Codes>
HWY_INLINE void dequantize_row(const QuantizedMatrix::Whole& whole, int64_t row, Range columns, float* to) {
    const int64_t block = whole.quantization.block_columns;
    const int64_t row_bytes = whole.row_bytes;
    const std::byte* codes = whole.codes + row * row_bytes;
    const float* scales = whole.scales.at(row / whole.quantization.block_rows, 0);
    const float* zero_points = whole.zero_points.at(row / whole.quantization.block_rows, 0);
    const auto convert = [&](int64_t column, Floats scale, Floats zero_point) HWY_ATTR {
        const int64_t byte = column * Codes::bits / 8;
        const Floats levels = hn::Sub(Codes::load(codes + byte, row_bytes - byte), zero_point);
        store(hn::Mul(levels, scale), to + (column - columns.begin));
    };
    if (block == 1) {
        for (int64_t i = columns.begin; i < columns.end; i += lanes)
            convert(i, load(scales + i, columns.end - i), load(zero_points + i, columns.end - i));
        return;
    }
    for (int64_t i = columns.begin, which = i / block; i < columns.end; ++which) {
        const Floats scale = splat(scales[which]);
        const Floats zero_point = splat(zero_points[which]);
        for (const int64_t end = std::min((which + 1) * block, columns.end); i < end; i += lanes)
            convert(i, scale, zero_point);
    }
}

/// A block takes a little of many rows, which the processor would not think to fetch.
template <class Codes>
HWY_NOINLINE void dequantize_rows(const QuantizedMatrix::Whole& whole, Range rows, Range columns,
                                  const Matrix& into) {
    constexpr int64_t rows_ahead = 8;
    for (int64_t row = rows.begin; row < rows.end; ++row) {
        const int64_t later = std::min(row + rows_ahead, rows.end - 1);
        for (int64_t byte = columns.begin * Codes::bits / 8; byte * 8 < columns.end * Codes::bits;
             byte += cache_line)
            __builtin_prefetch(whole.codes + later * whole.row_bytes + byte);
        dequantize_row<Codes>(whole, row, columns, into.at(row - rows.begin, 0));
    }
}

}  // namespace

/// The columns begin at a multiple of 16, and the rows of `into` have room for whole vectors.
void dequantize_block(const QuantizedMatrix::Whole& whole, Range rows, Range columns, const Matrix& into) {
    const int bits = whole.quantization.bits;
    (bits == 2         ? dequantize_rows<Bits<2>>
     : bits == 4       ? dequantize_rows<Bits<4>>
     : whole.is_signed ? dequantize_rows<Bytes<int8_t>>
                       : dequantize_rows<Bytes<uint8_t>>)(whole, rows, columns, into);
}

}  // namespace ortrain::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ortrain::cpu {

HWY_EXPORT(dequantize_block);

Matrix QuantizedMatrix::dequantize(int64_t rows, int64_t columns, float* room) const {
    Range lines{first_row, first_row + rows};
    Range along{first_column, first_column + columns};
    if (whole->is_transposed) std::swap(lines, along);
    const int64_t skipped = along.begin % line_floats;
    const Matrix wider{room, lines.size(), skipped + along.size(), odd_stride(skipped + along.size())};
    HWY_DYNAMIC_DISPATCH(dequantize_block)(*whole, lines, {along.begin - skipped, along.end}, wider);
    const Matrix part = wider.block({0, wider.rows}, {skipped, wider.columns});
    return whole->is_transposed ? part.transposed() : part;
}

}  // namespace ortrain::cpu
#endif
