#include "kernels/cpu/sgemm.h"

#include "kernels/cpu/lookahead.h"
#include "kernels/cpu/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/sgemm.cpp"
#include <hwy/foreach_target.h>

#include "kernels/cpu/register_tile-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ortrain::cpu::HWY_NAMESPACE {
namespace {

/// All but the last vector of each row are whole.
template <int vectors, bool adds>
HWY_INLINE void write_tile(auto& sums, const float* addend, int64_t addend_stride, float* c, int64_t c_stride,
                           int64_t last_lanes) {
    sums.for_each([&](Floats sum, int i, int j) HWY_ATTR {
        const int64_t count = j + 1 < vectors ? lanes : last_lanes;
        if constexpr (adds) sum = hn::Add(sum, load(addend + i * addend_stride + j * lanes, count));
        store(sum, c + i * c_stride + j * lanes, count);
    });
}

/// What the tiles of a row panel have in common.
struct RowPanel {
    Matrix a;
    PackedB b;
    Matrix addend;
    Matrix c;
    Lookahead::Cursor ahead;
    int64_t lines_at_a_time;
};

template <int rows, int vectors, bool a_by_rows, bool whole = false>
HWY_INLINE void multiply_tile(RowPanel& panel, int64_t row, int64_t column) {
    const Matrix& a = panel.a;
    Sums<rows, vectors, Fma, a_by_rows> sums(a.at(row, 0), a_by_rows ? a.row_stride : a.column_stride,
                                             panel.b.at(0, column), panel.b.rows * panel_columns);
    Lookahead::Cursor ahead = panel.ahead;
    int64_t left = a.columns;
    for (; left >= unrolling; left -= unrolling) {
        ahead.fetch(panel.lines_at_a_time);
        sums.template advance<unrolling>();
    }
    for (; left > 0; --left) sums.template advance<1>();
    panel.ahead = ahead;

    const Matrix& c = panel.c;
    const Matrix& addend = panel.addend;
    const auto write = [&](int64_t last_lanes) HWY_ATTR {
        if (addend.data == nullptr)
            return write_tile<vectors, false>(sums, nullptr, 0, c.at(row, column), c.row_stride, last_lanes);
        write_tile<vectors, true>(sums, addend.at(row, column), addend.row_stride, c.at(row, column),
                                  c.row_stride, last_lanes);
    };
    const int64_t last_vector_lanes = c.columns - column - (vectors - 1) * lanes;
    whole || last_vector_lanes >= lanes ? write(lanes) : write(last_vector_lanes);
}

template <int rows, int vectors, bool a_by_rows>
HWY_NOINLINE HWY_FLATTEN void multiply_edge_tile(RowPanel& panel, int64_t row, int64_t column) {
    multiply_tile<rows, vectors, a_by_rows>(panel, row, column);
}

/// All the whole tiles of a whole row panel. Shallow tiles would spend a fifth of their time in being called.
/// They go along the rows, which keeps those of `a` in the first-level cache.
template <bool a_by_rows>
HWY_NOINLINE HWY_FLATTEN int64_t multiply_whole_tiles(RowPanel& given) {
    constexpr int64_t width = tile_vectors * lanes;
    RowPanel panel = given;
    const int64_t column = panel.c.columns / width * width;
    for (int64_t row = 0; row < max_mr; row += tile_rows) {
        for (int64_t first = 0; first < column; first += width)
            multiply_tile<tile_rows, tile_vectors, a_by_rows, true>(panel, row, first);
    }
    given.ahead = panel.ahead;
    return column;
}

/// With the highest tiles that fit, and then lower ones.
template <int vectors, bool a_by_rows, int... heights>
void multiply_tiles(RowPanel& panel, int64_t column) {
    int64_t row = 0;
    const auto take = [&](int rows, auto tile) {
        for (; row + rows <= panel.c.rows; row += rows) tile(panel, row, column);
    };
    (take(heights, multiply_edge_tile<heights, vectors, a_by_rows>), ...);
}

/// The columns from this one on, in the widest tiles that they fill, and then narrower ones.
template <int vectors, bool a_by_rows>
void multiply_edges(RowPanel& panel, int64_t column) {
    // AVX-512 has the registers to make a narrow tile twice as high.
    constexpr int third = (lanes == 16 && vectors <= 2 ? max_mr : tile_rows) / 3;
    for (; column + (vectors - 1) * lanes < panel.c.columns; column += vectors * lanes)
        multiply_tiles<vectors, a_by_rows, 3 * third, 2 * third, third, 1>(panel, column);
    if constexpr (vectors > 1) multiply_edges<vectors / 2, a_by_rows>(panel, column);
}

template <bool a_by_rows>
void multiply_row_panel(RowPanel& panel) {
    multiply_edges<tile_vectors, a_by_rows>(
        panel, panel.c.rows == max_mr ? multiply_whole_tiles<a_by_rows>(panel) : 0);
}

void pack_rows(const Matrix matrix, const PackedB panels) {
    const Range rows{0, matrix.rows};
    for (Range band = rows.first(8); !band.empty(); band = rows.after(band)) {
        for (int64_t column = 0; column < matrix.columns; column += lanes) {
            const float* from = matrix.at(band.begin, column);
            float* to = panels.at(band.begin, column);
            for (int64_t i = 0; i < band.size(); ++i) {
                store(load(from + i * matrix.row_stride, matrix.columns - column), to + i * panel_columns);
            }
        }
    }
}

void pack_columns(const Matrix matrix, const PackedB panels) {
    for (int64_t column = 0; column < matrix.columns; column += lanes) {
        const int64_t count = std::min(lanes, matrix.columns - column);
        int64_t row = 0;
        for (; count == lanes && row + lanes <= matrix.rows; row += lanes) {
            transpose_square(matrix.at(row, column), matrix.column_stride, panels.at(row, column),
                             panel_columns);
        }
        for (; row < matrix.rows; ++row) {
            float* to = panels.at(row, column);
            store(splat(0), to);
            for (int64_t i = 0; i < count; ++i) to[i] = *matrix.at(row, column + i);
        }
    }
}

}  // namespace

void pack_panels(const Matrix& matrix, const PackedB& panels) {
    matrix.lies_by_rows() ? pack_rows(matrix, panels) : pack_columns(matrix, panels);
}

void multiply_row_panels(const Matrix& a, const PackedB& b, const Matrix& addend, const Matrix& c,
                         const Prefetch& prefetch) {
    const int64_t tiles = divide_up(c.columns * (max_mr / tile_rows), tile_vectors * lanes);
    const float per_iteration = 1.0F / std::max<int64_t>(tiles * divide_up(a.columns, unrolling), 1);
    const Range rows{0, c.rows};
    for (Range these = rows.first(max_mr); !these.empty(); these = rows.after(these)) {
        Lookahead ahead;
        ahead.add_for_row_panel(a, c, these, prefetch);
        RowPanel panel{a.band(these),
                       b,
                       addend.data ? addend.band(these) : addend,
                       c.band(these),
                       ahead.start(),
                       static_cast<int64_t>(ahead.lines() * per_iteration + 0.99F)};

        (a.lies_by_rows() ? multiply_row_panel<true> : multiply_row_panel<false>)(panel);
    }
}

void transpose_squares(const Matrix from, const Matrix to) {
    const Range rows{0, to.rows / lanes * lanes};
    const Range columns{0, to.columns / lanes * lanes};
    for (int64_t column = 0; column < columns.end; column += lanes) {
        for (int64_t row = 0; row < rows.end; row += lanes) {
            transpose_square(from.at(row, column), from.column_stride, to.at(row, column), to.row_stride);
        }
    }
    const auto copy_edge = [&](Range some_rows, Range some_columns) {
        copy(from.block(some_rows, some_columns), to.block(some_rows, some_columns));
    };
    copy_edge(rows, {columns.end, to.columns});
    copy_edge({rows.end, to.rows}, {0, to.columns});
}

}  // namespace ortrain::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ortrain::cpu {

HWY_EXPORT(pack_panels);
HWY_EXPORT(multiply_row_panels);
HWY_EXPORT(transpose_squares);

void pack(const Matrix& matrix, const PackedB& into) { HWY_DYNAMIC_DISPATCH(pack_panels)(matrix, into); }

void multiply(const Matrix& a, const PackedB& b, const Matrix& addend, const Matrix& c,
              const Prefetch& prefetch) {
    HWY_DYNAMIC_DISPATCH(multiply_row_panels)(a, b, addend, c, prefetch);
}

void transpose_copy(const Matrix& by_columns, const Matrix& by_rows) {
    HWY_DYNAMIC_DISPATCH(transpose_squares)(by_columns, by_rows);
}

}  // namespace ortrain::cpu
#endif
