#include "kernels/cpu/engine_simd.h"

#include "kernels/cpu/lookahead.h"
#include "kernels/cpu/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/engine_simd.cpp"
#include <hwy/foreach_target.h>

#include "kernels/cpu/engine_pack-inl.h"
#include "kernels/cpu/register_tile-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ortrain::cpu::HWY_NAMESPACE {

HWY_NOINLINE void write_any_sums(const Matrix& sums, float factor, const StoredMatrix& addend,
                                 const StoredMatrix& c) {
    const auto write_row = [&](const float* from, const auto* added, auto* to) HWY_ATTR {
        for (int64_t j = 0, columns = c.columns.extent; j < columns; j += lanes) {
            const Floats sum = hn::Mul(load(from + j), splat(factor));
            store(added ? hn::Add(sum, load(added + j, columns - j)) : sum, to + j, columns - j);
        }
    };
    with_element_type(addend.dtype, [&]<class Added>(Added) HWY_ATTR {
        with_element_type(c.dtype, [&]<class Written>(Written) HWY_ATTR {
            for (int64_t i = 0; i < c.rows.extent; ++i)
                write_row(sums.at(i, 0), addend.data ? addend.row<Added>(i) : nullptr, c.row<Written>(i));
        });
    });
}

namespace {

// The instructions, which each add the products of two words to every lane.

struct DotFloat32 : Fma {
    using Format = Float32Format;
};

struct DotBf16 {
    using Format = Bf16Format;

    static HWY_INLINE void add(Floats& sum, Floats a, Floats b) {
#if HWY_TARGET == HWY_AVX3
        asm("vdpbf16ps %2, %1, %0" : "+v"(sum.raw) : "v"(a.raw), "v"(b.raw));
#else
        const hn::Repartition<Bf16, FloatTag> bf16s;
        sum = hn::Add(sum, hn::WidenMulPairwiseAdd(floats, hn::BitCast(bf16s, a), hn::BitCast(bf16s, b)));
#endif
    }
};

#if HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX2
struct DotVnni {
    using Format = Int16Format;

    static HWY_INLINE void add(Floats& sum, Floats a, Floats b) {
#if HWY_TARGET == HWY_AVX3
        asm("vpdpwssd %2, %1, %0" : "+v"(sum.raw) : "v"(a.raw), "v"(b.raw));
#else
        asm("%{vex%} vpdpwssd %2, %1, %0" : "+x"(sum.raw) : "x"(a.raw), "x"(b.raw));
#endif
    }
};
#endif

#if HWY_TARGET == HWY_AVX2
struct DotInt16 {
    using Format = Int16Format;

    static HWY_INLINE void add(Floats& sum, Floats a, Floats b) {
        Floats products;
        asm("vpmaddwd %3, %2, %1\n\tvpaddd %1, %0, %0"
            : "+x"(sum.raw), "=&x"(products.raw)
            : "x"(a.raw), "x"(b.raw));
    }
};
#endif

/// What the tiles of a row panel have in common. The addend and C may have rows left out, so each has an
/// address.
struct RowPanel {
    const PackedA& a;
    const PackedB& b;
    const StoredMatrix& addend;
    const StoredMatrix& c;
    Range rows;
    std::array<std::byte*, tile_rows> addend_rows;
    std::array<std::byte*, tile_rows> c_rows;
    Lookahead::Cursor ahead{};
    int64_t lines_at_a_time = 0;
};

template <class T>
HWY_INLINE T* element(std::byte* row, int64_t column) {
    return reinterpret_cast<T*>(row) + column;
}

/// Writes a whole tile from its registers.
template <int rows, int vectors, class Dot>
HWY_INLINE void write_tile(Sums<rows, vectors, Dot>& sums, const RowPanel& panel, int64_t column) {
    if (panel.b.factor != 1) {
        const Floats factor = splat(panel.b.factor);
        sums.for_each([&](Floats& sum, int, int) HWY_ATTR { sum = hn::Mul(sum, factor); });
    }
    if (panel.addend.data) {
        with_element_type(panel.addend.dtype, [&]<class T>(T) HWY_ATTR {
            sums.for_each([&](Floats& sum, int i, int j) HWY_ATTR {
                sum = hn::Add(sum, load(element<T>(panel.addend_rows[i], column + j * lanes)));
            });
        });
    }
    if constexpr (vectors % 2 == 0 && std::is_same_v<Dot, DotBf16>) {
        if (panel.c.dtype == DType::BF16) {
            sums.for_each([&](Floats sum, int i, int j) HWY_ATTR {
                if (j % 2 != 0) return;
                hn::StoreU(hn::BitCast(shorts, Bf16Format::round(sum, sums.at(i, j + 1))), shorts,
                           element<uint16_t>(panel.c_rows[i], column + j * lanes));
            });
            return;
        }
    }
    with_element_type(panel.c.dtype, [&]<class T>(T) HWY_ATTR {
        sums.for_each([&](Floats sum, int i, int j)
                          HWY_ATTR { store(sum, element<T>(panel.c_rows[i], column + j * lanes)); });
    });
}

/// The tiles of a row panel that begin in these columns. They go along the rows, which keeps A in the
/// first-level cache. The packed operands are padded, so a tile may overhang C, and is then written through
/// memory.
template <int rows, int vectors, class Dot>
HWY_NOINLINE HWY_FLATTEN void multiply_tiles(RowPanel& panel, Range columns) {
    constexpr int64_t width = vectors * lanes;
    const Matrix a = panel.a.words.band(panel.rows);
    const int64_t lines_at_a_time = panel.lines_at_a_time;
    Lookahead::Cursor ahead = panel.ahead;
    for (int64_t column = columns.begin; column < columns.end; column += width) {
        Sums<rows, vectors, Dot> sums(a.data, a.row_stride, panel.b.at(0, column),
                                      panel.b.rows * panel_columns);
        for (int64_t left = a.columns; left > 0; left -= unrolling) {
            ahead.fetch(lines_at_a_time);
            sums.template advance<unrolling>();
        }
        if constexpr (Dot::Format::is_scaled) {
            sums.for_each([&](Floats& sum, int i, int j) HWY_ATTR {
                sum = hn::Mul(hn::ConvertTo(floats, hn::BitCast(ints, sum)),
                              splat(panel.a.scales[panel.rows.begin + i]));
                sum = hn::Mul(sum, load(panel.b.scales + column + j * lanes));
            });
        }
        if (a.rows == rows && column + width <= columns.end) {
            write_tile(sums, panel, column);
            continue;
        }
        HWY_ALIGN std::array<float, rows * width> spilled;
        sums.for_each([&](Floats sum, int i, int j)
                          HWY_ATTR { store(sum, &spilled[i * width + j * lanes]); });
        const Range within = Range{column, columns.end}.first(width);
        write_any_sums({spilled.data(), rows, width}, panel.b.factor, panel.addend.block(panel.rows, within),
                       panel.c.block(panel.rows, within));
    }
    panel.ahead = ahead;
}

/// To save compile time, x86's baseline has only the highest tiles.
template <int vectors, class Dot>
void multiply_lowest_tiles(RowPanel& panel, Range columns) {
    constexpr int third = tile_rows / 3;
    if (columns.empty()) return;
    if constexpr (lanes > 4 || is_neon) {
        if (panel.rows.size() <= third) return multiply_tiles<third, vectors, Dot>(panel, columns);
        if (panel.rows.size() <= 2 * third) return multiply_tiles<2 * third, vectors, Dot>(panel, columns);
    }
    multiply_tiles<tile_rows, vectors, Dot>(panel, columns);
}

/// With the widest tiles that fit, and then narrower ones.
template <int vectors, class Dot>
void multiply_widest_tiles(RowPanel& panel, Range columns) {
    const int64_t filled = divide_up(columns.size(), lanes) / vectors * vectors * lanes;
    const Range wide = columns.first(filled);
    multiply_lowest_tiles<vectors, Dot>(panel, wide);
    if constexpr (vectors > 1) multiply_widest_tiles<vectors / 2, Dot>(panel, {wide.end, columns.end});
}

template <class Dot>
void multiply(const PackedA& a, const PackedB& b, const StoredMatrix& addend, const StoredMatrix& c,
              const Prefetch& prefetch) {
    constexpr int64_t width = tile_vectors * lanes;
    const int64_t columns = c.columns.extent;
    const float per_iteration =
        1.0F / std::max<int64_t>(divide_up(columns, width) * a.words.columns / unrolling, 1);
    const Range rows{0, c.rows.extent};
    RowPanel panel{a, b, addend, c};
    Lookahead ahead;
    for (Range these = rows.first(tile_rows); !these.empty(); these = rows.after(these)) {
        ahead.clear();
        ahead.add_for_row_panel(a.words, addend, c, these, prefetch);
        panel.rows = these;
        panel.ahead = ahead.start();
        panel.lines_at_a_time = static_cast<int64_t>(ahead.lines() * per_iteration + 0.99F);
        for (int64_t i = 0; i < these.size(); ++i) {
            panel.c_rows[i] = c.row<std::byte>(these.begin + i);
            if (addend.data) panel.addend_rows[i] = addend.row<std::byte>(these.begin + i);
        }
        multiply_widest_tiles<tile_vectors, Dot>(panel, {0, columns});
    }
}

template <class Dot>
constexpr Engine engine_of(std::string_view name, double speed, int64_t least_extent = 0) {
    using Format = Dot::Format;
    return {.name = name,
            .per_word = Format::per_word,
            .mr = tile_rows,
            .kr = Format::per_word * unrolling,
            .speed = speed,
            .least_extent = least_extent,
            .pack_a = pack_a<Format>,
            .pack_b = pack_b<Format>,
            .multiply = multiply<Dot>};
}

#if HWY_TARGET == HWY_AVX3
constexpr Engine bf16 = engine_of<DotBf16>("avx512-bf16", 2);
constexpr Engine vnni = engine_of<DotVnni>("avx512-vnni", 2);
constexpr Engine fma = engine_of<DotFloat32>("avx512-fma", 1);
constexpr SimdEngines engines{.bf16 = &bf16, .vnni = &vnni, .fma = &fma};
#elif HWY_TARGET == HWY_AVX2
constexpr Engine vnni = engine_of<DotVnni>("avx2-vnni", 2);
constexpr Engine int16 = engine_of<DotInt16>("avx2-int16", 1.5, 48);
constexpr Engine fma = engine_of<DotFloat32>("avx2-fma", 1);
constexpr SimdEngines engines{.vnni = &vnni, .int16 = &int16, .fma = &fma};
#else
constexpr Engine bf16 = engine_of<DotBf16>("emulated-bf16", 0.5);
constexpr Engine fma = engine_of<DotFloat32>("baseline-fma", 1);
constexpr SimdEngines engines{.bf16 = &bf16, .fma = &fma};
#endif

}  // namespace

SimdEngines target_engines() { return engines; }

}  // namespace ortrain::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ortrain::cpu {
namespace {

HWY_EXPORT(write_any_sums);

SimdEngines engines_of(SimdEngines (*target)()) { return target ? target() : SimdEngines{}; }

}  // namespace

SimdEngines avx512_engines() { return engines_of(HWY_CHOOSE_AVX3(target_engines)); }
SimdEngines avx2_engines() { return engines_of(HWY_CHOOSE_AVX2(target_engines)); }
SimdEngines baseline_engines() {
    return HWY_STATIC_TARGET > HWY_AVX2 ? HWY_STATIC_DISPATCH(target_engines)() : SimdEngines{};
}

void write_sums(const Matrix& sums, float factor, const StoredMatrix& addend, const StoredMatrix& c) {
    HWY_DYNAMIC_DISPATCH(write_any_sums)(sums, factor, addend, c);
}

}  // namespace ortrain::cpu
#endif
