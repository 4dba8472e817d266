#include "kernels/cpu/winograd.h"

#include "kernels/cpu/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/winograd.cpp"
#include <hwy/foreach_target.h>

#include "kernels/cpu/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ortrain::cpu::HWY_NAMESPACE {
namespace {

using winograd::Filters;
using winograd::Grid;
using winograd::Tiles;

// Along one axis, polynomials are evaluated at 0, a, -a, b, -b and infinity. These a and b lose fewer bits
// than the usual 1 and 2, and float32 holds their powers exactly.
constexpr float a = 0.625F;
constexpr float b = 1.5F;
constexpr float aa = a * a;
constexpr float bb = b * b;

// The reciprocals of the denominators in Lagrange's interpolation.
constexpr float at_zero = 1 / (aa * bb);
constexpr float at_a = 1 / (2 * aa * (aa - bb));
constexpr float at_b = 1 / (2 * bb * (bb - aa));

template <size_t n>
using Line = std::array<Floats, n>;

HWY_INLINE Floats times(float factor, Floats x) { return hn::Mul(splat(factor), x); }

/// x + factor * y, and x - factor * y.
HWY_INLINE Floats plus(Floats x, float factor, Floats y) { return hn::MulAdd(splat(factor), y, x); }
HWY_INLINE Floats minus(Floats x, float factor, Floats y) { return hn::NegMulAdd(splat(factor), y, x); }

HWY_INLINE Line<6> from_inputs(const Line<6>& x) {
    const Floats even_a = minus(x[4], bb, x[2]);
    const Floats odd_a = minus(x[3], bb, x[1]);
    const Floats even_b = minus(x[4], aa, x[2]);
    const Floats odd_b = minus(x[3], aa, x[1]);
    return {plus(minus(x[4], aa + bb, x[2]), aa * bb, x[0]),
            plus(even_a, a, odd_a),
            minus(even_a, a, odd_a),
            plus(even_b, b, odd_b),
            minus(even_b, b, odd_b),
            plus(minus(x[5], aa + bb, x[3]), aa * bb, x[1])};
}

HWY_INLINE Line<6> from_filters(const Line<3>& w) {
    const Floats even_a = times(at_a, plus(w[0], aa, w[2]));
    const Floats even_b = times(at_b, plus(w[0], bb, w[2]));
    return {times(at_zero, w[0]),         plus(even_a, at_a * a, w[1]),  minus(even_a, at_a * a, w[1]),
            plus(even_b, at_b * b, w[1]), minus(even_b, at_b * b, w[1]), w[2]};
}

HWY_INLINE Line<6> from_outputs(const Line<4>& y) {
    const Floats even_a = plus(y[0], aa, y[2]);
    const Floats odd_a = plus(y[1], aa, y[3]);
    const Floats even_b = plus(y[0], bb, y[2]);
    const Floats odd_b = plus(y[1], bb, y[3]);
    return {y[0],
            plus(even_a, a, odd_a),
            minus(even_a, a, odd_a),
            plus(even_b, b, odd_b),
            minus(even_b, b, odd_b),
            y[3]};
}

HWY_INLINE Line<4> to_outputs(const Line<6>& p) {
    const Floats even_a = hn::Add(p[1], p[2]);
    const Floats odd_a = hn::Sub(p[1], p[2]);
    const Floats even_b = hn::Add(p[3], p[4]);
    const Floats odd_b = hn::Sub(p[3], p[4]);
    return {hn::Add(p[0], hn::Add(even_a, even_b)), plus(times(a, odd_a), b, odd_b),
            plus(times(aa, even_a), bb, even_b), plus(plus(p[5], aa * a, odd_a), bb * b, odd_b)};
}

HWY_INLINE Line<3> to_filters(const Line<6>& p) {
    const Floats even_a = times(at_a, hn::Add(p[1], p[2]));
    const Floats even_b = times(at_b, hn::Add(p[3], p[4]));
    return {plus(hn::Add(even_a, even_b), at_zero, p[0]),
            plus(times(at_a * a, hn::Sub(p[1], p[2])), at_b * b, hn::Sub(p[3], p[4])),
            plus(plus(p[5], aa, even_a), bb, even_b)};
}

/// Applies a transform down the columns of a square and then along its rows. `read` and `write` take an index
/// in row-major order.
template <size_t from, size_t to, Line<to> (&transform)(const Line<from>&), class Read, class Write>
HWY_INLINE void both_ways(const Read& read, const Write& write) {
    std::array<Line<from>, to> half_done;
    ORTRAIN_UNROLLED for (size_t j = 0; j < from; ++j) {
        Line<from> column;
        ORTRAIN_UNROLLED for (size_t i = 0; i < from; ++i) column[i] = read(i * from + j);
        const Line<to> result = transform(column);
        ORTRAIN_UNROLLED for (size_t i = 0; i < to; ++i) half_done[i][j] = result[i];
    }
    ORTRAIN_UNROLLED for (size_t i = 0; i < to; ++i) {
        const Line<to> result = transform(half_done[i]);
        ORTRAIN_UNROLLED for (size_t j = 0; j < to; ++j) write(i * to + j, result[j]);
    }
}

/// Where each pixel of a tile lies. Those beyond the image all lie in one place that starts as zeros.
template <int side, class T>
class TilePixels {
public:
    explicit HWY_INLINE TilePixels(const Tiles& tiles) : tiles_(tiles), images_(tiles.pixels.as<T>()) {
        for (int i = 0; i < side * side; ++i)
            offsets_[i] = (i / side * tiles.width + i % side) * tiles.dilation * images_.row_stride;
    }

    HWY_INLINE void move_to(int64_t image, int64_t top, int64_t left) {
        const int64_t corner = ((image * tiles_.height + top) * tiles_.width + left) * images_.row_stride;
        const int64_t reach = (side - 1) * tiles_.dilation;
        if (has(top, left) && has(top + reach, left + reach)) {
#pragma omp simd
            for (int i = 0; i < side * side; ++i) pixels_[i] = images_.data + (corner + offsets_[i]);
            return;
        }
        for (int i = 0; i < side; ++i) {
            ORTRAIN_UNROLLED for (int j = 0; j < side; ++j) {
                const bool inside = has(top + i * tiles_.dilation, left + j * tiles_.dilation);
                pixels_[i * side + j] =
                    inside ? images_.data + (corner + offsets_[i * side + j]) : outside_.data();
            }
        }
    }

    HWY_INLINE T* operator[](int i) const { return pixels_[i]; }

private:
    HWY_INLINE bool has(int64_t y, int64_t x) const {
        return y >= 0 && y < tiles_.height && x >= 0 && x < tiles_.width;
    }

    HWY_ALIGN std::array<T, winograd::most_channels> outside_{};
    std::array<T*, side * side> pixels_;
    std::array<int64_t, side * side> offsets_;  ///< from the corner
    const Tiles& tiles_;
    MatrixOf<T> images_;
};

/// Visits (the tile's pixels, channels, place in the grid) for each vector of each tile.
template <int side, class T, class Visit>
HWY_INLINE void for_each_tile(const Tiles& tiles, int64_t first, const Grid& grid, const Visit& visit) {
    TilePixels<side, T> pixels(tiles);
    int64_t image = first / (tiles.down * tiles.across);
    int64_t down = first / tiles.across % tiles.down;
    int64_t across = first % tiles.across;
    for (int64_t row = 0; row < grid.rows; ++row) {
        pixels.move_to(image, tiles.top + tiles.offset(down), tiles.left + tiles.offset(across));
        int64_t c = 0;
        for (; c + lanes <= grid.columns; c += lanes) visit(pixels, Range{c, c + lanes}, grid.at(row, c));
        if (c < grid.columns) visit(pixels, Range{c, grid.columns}, grid.at(row, c));
        if (++across < tiles.across) continue;
        across = 0;
        if (++down < tiles.down) continue;
        down = 0;
        ++image;
    }
}

template <int side, Line<6> (&transform)(const Line<side>&), class T>
HWY_NOINLINE HWY_FLATTEN void transform_tiles(const Tiles tiles, int64_t first, const Grid grid) {
    for_each_tile<side, T>(
        tiles, first, grid, [&](const auto& pixels, Range channels, float* place) HWY_ATTR {
            both_ways<side, 6, transform>(
                [&](int i) HWY_ATTR { return load(pixels[i] + channels.begin, channels.size()); },
                [&](int i, Floats x) HWY_ATTR { store(x, place + i * grid.point_stride); });
        });
}

template <class T>
HWY_NOINLINE HWY_FLATTEN void restore_tiles(const Grid grid, const Tiles outputs, int64_t first, bool adds) {
    for_each_tile<4, T>(
        outputs, first, grid, [&](const auto& pixels, Range channels, const float* place) HWY_ATTR {
            both_ways<6, 4, to_outputs>([&](int i) HWY_ATTR { return load(place + i * grid.point_stride); },
                                        [&](int i, Floats y) HWY_ATTR {
                                            T* to = pixels[i] + channels.begin;
                                            store(adds ? hn::Add(load(to, channels.size()), y) : y, to,
                                                  channels.size());
                                        });
        });
}

constexpr int window_taps = 9;

/// A vector of windows, with a vector for each tap.
using Windows = std::array<float, window_taps * lanes>;

/// The first `count` windows, with a row for each.
Matrix by_lane(Windows& windows, int64_t count) { return {windows.data(), count, window_taps, 1, lanes}; }

/// A whole vector of them moves by transposition, at a tenth of a gather's cost.
HWY_INLINE void read_windows(const Matrix& weights, Windows& windows) {
    if (weights.rows < lanes) {
        windows = {};
        return copy(weights, by_lane(windows, weights.rows));
    }
    const float* from = weights.data;
    const int64_t stride = weights.row_stride;
    for (int tap = 0; tap < window_taps - 1; tap += 4) {
        const Line<4> taps = transposed_fours(from + tap, stride);
        ORTRAIN_UNROLLED for (int i = 0; i < 4; ++i) store(taps[i], &windows[(tap + i) * lanes]);
    }
    store(transposed_fours(from + window_taps - 4, stride).back(), &windows[(window_taps - 1) * lanes]);
}

HWY_INLINE void write_windows(Windows& windows, const Matrix& weights) {
    if (weights.rows < lanes) return copy(by_lane(windows, weights.rows), weights);
    float* to = weights.data;
    const int64_t stride = weights.row_stride;
    for (int tap = 0; tap < window_taps - 1; tap += 4) {
        Line<4> taps;
        ORTRAIN_UNROLLED for (int i = 0; i < 4; ++i) taps[i] = load(&windows[(tap + i) * lanes]);
        taps = transposed_blocks(taps);
        ORTRAIN_UNROLLED for (int i = 0; i < 4; ++i)
            store_fours(taps[i], floats, to + i * stride + tap, stride);
    }
    ORTRAIN_UNROLLED for (int i = 0; i < lanes; ++i) to[i * stride + window_taps - 1] =
        windows[(window_taps - 1) * lanes + i];
}

/// Visits (a row for each window, place in the grid) for each vector of windows.
template <class Visit>
HWY_INLINE void for_each_filter(const Filters& filters, const Grid& grid, const Visit& visit) {
    const auto visit_at = [&](int64_t row, int64_t column) HWY_ATTR {
        const int64_t count = std::min(lanes, grid.columns - column);
        visit(Matrix{filters.corners.at(row, column), count, window_taps, filters.corners.column_stride},
              grid.at(row, column));
    };
    // In the order of the weights' memory.
    const bool by_rows = filters.corners.column_stride < filters.corners.row_stride;
    const int64_t vectors = divide_up(grid.columns, lanes);
    for (int64_t i = 0; i < (by_rows ? grid.rows : vectors); ++i) {
        for (int64_t j = 0; j < (by_rows ? vectors : grid.rows); ++j)
            visit_at(by_rows ? i : j, (by_rows ? j : i) * lanes);
    }
}

}  // namespace

void inputs_to_grid(const Tiles& inputs, int64_t first, const Grid& grid) {
    with_element_type(inputs.pixels.dtype,
                      [&]<class T>(T) { transform_tiles<6, from_inputs, T>(inputs, first, grid); });
}

void outputs_to_grid(const Tiles& outputs, int64_t first, const Grid& grid) {
    with_element_type(outputs.pixels.dtype,
                      [&]<class T>(T) { transform_tiles<4, from_outputs, T>(outputs, first, grid); });
}

void grid_to_outputs(const Grid& grid, const Tiles& outputs, int64_t first, bool adds) {
    with_element_type(outputs.pixels.dtype,
                      [&]<class T>(T) { restore_tiles<T>(grid, outputs, first, adds); });
}

HWY_FLATTEN void filters_to_grid(const Filters filters, const Grid grid) {
    for_each_filter(filters, grid, [&](const Matrix& weights, float* place) HWY_ATTR {
        HWY_ALIGN Windows taps;
        read_windows(weights, taps);
        both_ways<3, 6, from_filters>(
            [&](int i) HWY_ATTR { return load(&taps[(filters.flipped ? window_taps - 1 - i : i) * lanes]); },
            [&](int i, Floats x) HWY_ATTR { store(x, place + i * grid.point_stride); });
    });
}

HWY_FLATTEN void grid_to_filters(const Grid grid, const Filters filters) {
    for_each_filter(filters, grid, [&](const Matrix& weights, const float* place) HWY_ATTR {
        HWY_ALIGN Windows taps;
        both_ways<6, 3, to_filters>([&](int i) HWY_ATTR { return load(place + i * grid.point_stride); },
                                    [&](int i, Floats x) HWY_ATTR { store(x, &taps[i * lanes]); });
        write_windows(taps, weights);
    });
}

}  // namespace ortrain::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ortrain::cpu {

HWY_EXPORT(inputs_to_grid);
HWY_EXPORT(outputs_to_grid);
HWY_EXPORT(filters_to_grid);
HWY_EXPORT(grid_to_outputs);
HWY_EXPORT(grid_to_filters);

void winograd::transform_inputs(const Tiles& inputs, int64_t first, const Grid& grid) {
    HWY_DYNAMIC_DISPATCH(inputs_to_grid)(inputs, first, grid);
}

void winograd::transform_filters(const Filters& filters, const Grid& grid) {
    HWY_DYNAMIC_DISPATCH(filters_to_grid)(filters, grid);
}

void winograd::restore_outputs(const Grid& grid, const Tiles& outputs, int64_t first, bool adds) {
    HWY_DYNAMIC_DISPATCH(grid_to_outputs)(grid, outputs, first, adds);
}

void winograd::transform_outputs(const Tiles& outputs, int64_t first, const Grid& grid) {
    HWY_DYNAMIC_DISPATCH(outputs_to_grid)(outputs, first, grid);
}

void winograd::restore_filters(const Grid& grid, const Filters& filters) {
    HWY_DYNAMIC_DISPATCH(grid_to_filters)(grid, filters);
}

}  // namespace ortrain::cpu
#endif
