#pragma once

#include "kernels/cpu/engine_simd.h"
#include "kernels/cpu/lookahead.h"

/// The engine for Intel's AMX. It is a template over the instructions, so that tests can emulate them.
namespace ortrain::cpu::amx {

/// A tile register holds a square of words.
constexpr int64_t side = 16;

/// The operand of ldtilecfg.
struct alignas(64) Configuration {
    uint8_t palette = 1;
    uint8_t start_row = 0;
    std::array<uint8_t, 14> reserved{};
    std::array<uint16_t, 16> row_bytes{64, 64, 64, 64, 64, 64, 64, 64};
    std::array<uint8_t, 16> rows{side, side, side, side, side, side, side, side};
};

/// Sums up to 2 x 2 squares of C over all of K, in registers 0 to 3. A goes through 4 and 5, and B through 6
/// and 7. The instructions' strides count bytes.
template <class Isa, bool is_tall, bool is_wide>
void multiply_tile(const Matrix& a, const PackedB& b, const Matrix& sums, Lookahead::Cursor& ahead,
                   int64_t lines_at_a_time) {
    const int64_t a_stride = a.row_stride * float_bytes;
    Isa::template zero<0>();
    if constexpr (is_wide) Isa::template zero<1>();
    if constexpr (is_tall) Isa::template zero<2>();
    if constexpr (is_tall && is_wide) Isa::template zero<3>();
    for (int64_t word = 0; word < a.columns; word += side) {
        Isa::template load<4>(a.at(0, word), a_stride);
        Isa::template load<6>(b.at(word, 0), cache_line);
        Isa::template dot<0, 4, 6>();
        if constexpr (is_wide) {
            Isa::template load<7>(b.at(word, side), cache_line);
            Isa::template dot<1, 4, 7>();
        }
        if constexpr (is_tall) {
            Isa::template load<5>(a.at(side, word), a_stride);
            Isa::template dot<2, 5, 6>();
        }
        if constexpr (is_tall && is_wide) Isa::template dot<3, 5, 7>();
        ahead.fetch(lines_at_a_time);
    }
    const int64_t stride = sums.row_stride * float_bytes;
    Isa::template store<0>(sums.at(0, 0), stride);
    if constexpr (is_wide) Isa::template store<1>(sums.at(0, side), stride);
    if constexpr (is_tall) Isa::template store<2>(sums.at(side, 0), stride);
    if constexpr (is_tall && is_wide) Isa::template store<3>(sums.at(side, side), stride);
}

template <class Isa>
void multiply(const PackedA& a, const PackedB& b, const StoredMatrix& addend, const StoredMatrix& c,
              const Prefetch& prefetch) {
    constexpr std::array tiles{multiply_tile<Isa, false, false>, multiply_tile<Isa, false, true>,
                               multiply_tile<Isa, true, false>, multiply_tile<Isa, true, true>};
    alignas(cache_line) std::array<float, 4 * side * side> room;
    const Matrix sums{room.data(), 2 * side, 2 * side};
    const Range rows{0, c.rows.extent};
    const Range columns{0, c.columns.extent};
    const int64_t iterations =
        std::max<int64_t>(divide_up(columns.end, sums.columns) * a.words.columns / side, 1);

    // Other code on this thread may have configured the tiles otherwise.
    Isa::configure(Configuration{});
    for (Range i = rows.first(sums.rows); !i.empty(); i = rows.after(i)) {
        Lookahead lookahead;
        lookahead.add_for_row_panel(a.words, addend, c, i, prefetch);
        Lookahead::Cursor ahead = lookahead.start();
        const int64_t lines_at_a_time = divide_up(lookahead.lines(), iterations);
        for (Range j = columns.first(sums.columns); !j.empty(); j = columns.after(j)) {
            const auto tile = tiles[2 * (i.size() > side) + (j.size() > side)];
            tile(a.words.band(i), b.some_columns(j), sums, ahead, lines_at_a_time);
            write_sums(sums, b.factor, addend.block(i, j), c.block(i, j));
        }
    }
    Isa::release();
}

/// The AMX engine's operands are packed as those of any bfloat16 engine, with K padded to whole squares.
template <class Isa>
Engine engine(std::string_view name, const Engine& bf16) {
    return {.name = name,
            .per_word = 2,
            .mr = 2 * side,
            .kr = 2 * side,
            .speed = 8,
            .pack_a = bf16.pack_a,
            .pack_b = bf16.pack_b,
            .multiply = multiply<Isa>};
}

/// The engine on the processor's own instructions, or null if the system does not let this process use them.
/// The processor must have them.
const Engine* request_engine();

}  // namespace ortrain::cpu::amx
