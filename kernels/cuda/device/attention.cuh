#pragma once

// Attention, with no matrix of scores in memory.
//
// A warp owns 16 rows, of queries or of keys, and keeps their results in registers while the other side
// passes through shared memory a span at a time. The gradient takes two kernels, one for each side, so that
// every sum has one owner and needs no atomics. A span whose scores the mask hides from a whole block is
// passed over.

#include <scalar.cuh>

template <class T>
struct Matrix {
    T* data;
    i64 rows, columns, row_stride, column_stride;
    bool is_packed;  ///< rows are contiguous, aligned and whole multiples of 16 bytes

    DEVICE bool holds(i64 row, i64 column) const { return row < rows && column < columns; }
    DEVICE T& at(i64 row, i64 column) const { return data[row * row_stride + column * column_stride]; }
};

/// `Stored` is fp16 or bf16 only if q, k and v all have that type. Heads are padded to `columns`, of which a
/// block makes `chunk`. Those too wide for shared memory are not `staged` there.
template <class Stored_, int columns_, int chunk_, int warps_, int span_, bool staged_>
struct Tiling {
    using Stored = Stored_;
    using Real = Wide<Stored>;
    static constexpr int columns = columns_, chunk = chunk_, rows = 16 * warps_, span = span_;
    static constexpr int threads = 32 * warps_;
    static constexpr bool staged = staged_;
    static constexpr bool uses_tensor_cores = is_fp16_or_bf16<Stored> && has_tensor_cores;
};

/// Some rows of a matrix, with zeros beyond its edges. `slot` tells a kernel's tiles apart.
template <class T, int rows, int slot, class Source>
class Tile {
public:
    using Stored = typename T::Stored;

    /// The whole block makes it, and then meets at a barrier.
    DEVICE Tile(const Matrix<const Source>& matrix, i64 first) : matrix_(matrix), first_(first) {
        if constexpr (T::staged) {
            for (int i = threadIdx.x * width; i < rows * T::columns; i += T::threads * width)
                store(held(i / T::columns, i % T::columns), fetch<width>(i / T::columns, i % T::columns));
        }
    }

    template <int n>
    DEVICE Pack<Stored, n> get(int row, int column) const {
        if constexpr (T::staged)
            return load<n>(held(row, column));
        else
            return fetch<n>(row, column);
    }

    /// Two 16-bit floats, side by side or one below the other.
    DEVICE u32 across(int row, int column) const {
        const auto pair = get<2>(row, column);
        return pair.at[0].bits | u32(pair.at[1].bits) << 16;
    }
    DEVICE u32 down(int row, int column) const {
        return get<1>(row, column).at[0].bits | u32(get<1>(row + 1, column).at[0].bits) << 16;
    }

private:
    static constexpr int width = 16 / sizeof(Stored);

    /// One more pack in each row spreads a column over the banks.
    static DEVICE Stored* held(int row, int column) {
        __shared__ Pack<Stored, width> packs[rows * (T::columns / width + 1)];
        return reinterpret_cast<Stored*>(packs) + row * (T::columns + width) + column;
    }

    template <int n>
    DEVICE Pack<Stored, n> fetch(int row, int column) const {
        Pack<Stored, n> pack{};
        if (!matrix_.holds(first_ + row, column)) return pack;
        if (matrix_.is_packed) return cast_each<Stored>(load<n>(&matrix_.at(first_ + row, column)));
#pragma unroll
        for (int v = 0; v < n; ++v) {
            if (column + v < matrix_.columns) pack.at[v] = cast<Stored>(matrix_.at(first_ + row, column + v));
        }
        return pack;
    }

    Matrix<const Source> matrix_;
    i64 first_;
};

// ---- A warp's 16 rows, dealt out to its lanes as the tensor cores have them (hardware.cuh) ----

DEVICE int lane_group() { return threadIdx.x % 32 / 4; }
DEVICE int lane_column() { return threadIdx.x % 4 * 2; }

/// Within the block. A lane has a part in two rows.
DEVICE int own_row(int side) { return threadIdx.x / 32 * 16 + lane_group() + 8 * side; }

template <class Real, int columns>
struct Fragment {
    Real at[columns / 8][4] = {};
};

/// Calls visit(j, i, side, column) for each element at[j][i] of a lane's Fragment.
template <int columns, class Visit>
DEVICE void for_each_element(const Visit& visit) {
#pragma unroll
    for (int j = 0; j < columns / 8; ++j) {
#pragma unroll
        for (int i = 0; i < 4; ++i) visit(j, i, i / 2, 8 * j + lane_column() + i % 2);
    }
}

template <class Combine, class Real>
DEVICE Real join_quad(Real value) {
    value = Combine::join(value, shuffle_xor(value, 1));
    return Combine::join(value, shuffle_xor(value, 2));
}

/// own x other^T
template <class T, class Own, class Other>
DEVICE Fragment<typename T::Real, T::span> dots(const Own& own, const Other& other) {
    Fragment<typename T::Real, T::span> sums;
    if constexpr (T::uses_tensor_cores) {
#pragma unroll 4
        for (int step = 0; step < T::columns / 16; ++step) {
            const int k = 16 * step + lane_column();
            const u32 a[4] = {own.across(own_row(0), k), own.across(own_row(1), k),
                              own.across(own_row(0), k + 8), own.across(own_row(1), k + 8)};
#pragma unroll
            for (int j = 0; j < T::span / 8; ++j) {
                const u32 b[2] = {other.across(8 * j + lane_group(), k),
                                  other.across(8 * j + lane_group(), k + 8)};
                multiply_tiles(typename T::Stored{}, sums.at[j], a, b);
            }
        }
    } else {
        constexpr int n = 16 / sizeof(typename T::Real);
#pragma unroll 1
        for (int k = 0; k < T::columns; k += n) {
            for_each_element<T::span>([&](int j, int i, int side, int column) {
                const auto a = own.template get<n>(own_row(side), k);
                const auto b = other.template get<n>(column, k);
#pragma unroll
                for (int v = 0; v < n; ++v)
                    sums.at[j][i] = multiply_add(widen(a.at[v]), widen(b.at[v]), sums.at[j][i]);
            });
        }
    }
    return sums;
}

/// Two floats as two 16-bit floats, and what rounding them left over as two more.
template <class Stored>
DEVICE void split(float first, float second, u32& high, u32& low) {
    const Stored a = cast<Stored>(first);
    const Stored b = cast<Stored>(second);
    high = a.bits | u32(b.bits) << 16;
    low = cast<Stored>(first - widen(a)).bits | u32(cast<Stored>(second - widen(b)).bits) << 16;
}

/// sums += weights x other, for the block's chunk of columns.
template <class T, class Real, class Other>
DEVICE void blend(Fragment<Real, T::chunk>& sums, const Fragment<Real, T::span>& weights,
                  const Other& other) {
    const int first = blockIdx.y * T::chunk;
    if constexpr (T::uses_tensor_cores) {
#pragma unroll
        for (int step = 0; step < T::span / 16; ++step) {
            u32 high[4], low[4];
#pragma unroll
            for (int i = 0; i < 4; ++i) {
                const float* pair = &weights.at[2 * step + i / 2][i % 2 * 2];
                split<typename T::Stored>(pair[0], pair[1], high[i], low[i]);
            }
            const int k = 16 * step + lane_column();
#pragma unroll
            for (int j = 0; j < T::chunk / 8; ++j) {
                const int column = first + 8 * j + lane_group();
                const u32 b[2] = {other.down(k, column), other.down(k + 8, column)};
                multiply_tiles(typename T::Stored{}, sums.at[j], low, b);
                multiply_tiles(typename T::Stored{}, sums.at[j], high, b);
            }
        }
    } else {
#pragma unroll 1
        for (int holder = 0; holder < 4; ++holder) {
#pragma unroll
            for (int held = 0; held < T::span / 4; ++held) {
                const int lane = lane_group() * 4 + holder;
                const Real weight[2] = {__shfl_sync(whole_warp, weights.at[held / 2][held % 2], lane),
                                        __shfl_sync(whole_warp, weights.at[held / 2][held % 2 + 2], lane)};
                const int k = held / 2 * 8 + 2 * holder + held % 2;
#pragma unroll
                for (int j = 0; j < T::chunk / 8; ++j) {
                    const auto b = other.template get<2>(k, first + 8 * j + lane_column());
#pragma unroll
                    for (int i = 0; i < 4; ++i)
                        sums.at[j][i] = multiply_add(weight[i / 2], widen(b.at[i % 2]), sums.at[j][i]);
                }
            }
        }
    }
}

template <class Real, int chunk, class Result>
DEVICE void write_rows(const Fragment<Real, chunk>& sums, const Matrix<Result>& result, i64 first) {
    for_each_element<chunk>([&](int j, int i, int side, int column) {
        const i64 row = first + own_row(side);
        column += blockIdx.y * chunk;
        if (result.holds(row, column)) result.at(row, column) = cast<Result>(sums.at[j][i]);
    });
}

// ---- The softmax ----

DEVICE float exponential(float x) { return expf(x); }
DEVICE double exponential(double x) { return exp(x); }
DEVICE float logarithm(float x) { return logf(x); }
DEVICE double logarithm(double x) { return log(x); }

/// What turns the dot of a query and a key into their score.
template <class Real, class Bias>
struct Scoring {
    Matrix<const Bias> bias;  ///< zeros, where it has no data
    Real scale;
    bool zero_if_all_masked;
    bool is_causal;

    DEVICE Real offset(i64 query, i64 key) const {
        if (!bias.holds(query, key) || (is_causal && key > query)) return lowest<Real>();
        return bias.data ? cast<Real>(bias.at(query, key)) : 0;
    }

    DEVICE Real operator()(Real dot, i64 query, i64 key) const { return dot * scale + offset(query, key); }

    /// Whether the key weighs nothing beside one whose score is `peak`.
    DEVICE bool hides(i64 query, i64 key, Real peak) const {
        const Real own = offset(query, key);
        return own == lowest<Real>() || own < peak - 20000;
    }
};

/// Whether `hides(side, column)` holds for every score of the block with a span. The whole block calls it,
/// and so has left the last span's tiles behind.
template <int span, class Hides>
DEVICE bool is_span_hidden(const Hides& hides) {
    bool all = true;
    for_each_element<span>([&](int, int, int side, int column) { all = all && hides(side, column); });
    return __syncthreads_and(all);
}

/// What dropout multiplies the probabilities of one head by. Its numbers are those of SplitMix64.
struct Dropout {
    float share = 0;
    u64 seed = 0;
    i64 first = 0;  ///< the place of the head's first score among all
    i64 keys = 0;

    DEVICE float operator()(i64 query, i64 key) const {
        if (share == 0) return 1;
        u64 bits = seed + u64(first + query * keys + key + 1) * 0x9e3779b97f4a7c15;
        bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9;
        bits = (bits ^ bits >> 27) * 0x94d049bb133111eb;
        return float(bits >> 40) * 0x1p-24F >= share ? 1 / (1 - share) : 0;
    }
};

/// All that the gradient needs to know of a query's whole row.
template <class Real>
struct RowStatistics {
    Real shift, inverse_total, mean_slope;

    DEVICE Real weight(Real score) const { return exponential(score - shift) * inverse_total; }
};

/// The softmax of a lane's two rows, over the keys that have passed so far.
template <class Real>
struct RunningSoftmax {
    Real peak[2] = {lowest<Real>(), lowest<Real>()};
    Real total[2] = {};  ///< of this lane's columns
    Real fade[2];        ///< what take() asks that earlier sums be multiplied by

    DEVICE Real shift(int side) const { return peak[side] == lowest<Real>() ? 0 : peak[side]; }

    template <int span, class Score>
    DEVICE bool can_skip(const Score& score, i64 first_query, i64 first_key) const {
        return is_span_hidden<span>([&](int side, int column) {
            return score.hides(first_query + own_row(side), first_key + column, peak[side]);
        });
    }

    /// Turns dots into weights that are yet to be divided by the total.
    template <int span, class Score>
    DEVICE void take(Fragment<Real, span>& dots, const Score& score, i64 first_query, i64 first_key) {
        const Real before[2] = {peak[0], peak[1]};
        for_each_element<span>([&](int j, int i, int side, int column) {
            dots.at[j][i] = score(dots.at[j][i], first_query + own_row(side), first_key + column);
            peak[side] = larger(peak[side], dots.at[j][i]);
        });
#pragma unroll
        for (int side = 0; side < 2; ++side) {
            peak[side] = join_quad<Max>(peak[side]);
            fade[side] = exponential(before[side] - shift(side));
            total[side] *= fade[side];
        }
        for_each_element<span>([&](int j, int i, int side, int) {
            total[side] += dots.at[j][i] = exponential(dots.at[j][i] - shift(side));
        });
    }

    DEVICE Real inverse_total(int side, bool zero_if_all_masked) const {
        const Real whole = join_quad<Sum>(total[side]);
        return whole == 0 && zero_if_all_masked ? 0 : 1 / whole;
    }
};

// ---- The kernels. `first` is the first of the block's own rows ----

template <class T, class Q, class K, class V, class Score, class Y>
DEVICE void attend(i64 first, Matrix<const Q> q, Matrix<const K> k, Matrix<const V> v, Score score,
                   Dropout dropout, Matrix<Y> y, Matrix<float> log_sum_exp = {}) {
    using Real = typename T::Real;
    const Tile<T, T::rows, 0, Q> queries(q, first);
    RunningSoftmax<Real> softmax;
    Fragment<Real, T::chunk> sums;
#pragma unroll 1
    for (i64 key = 0; key < k.rows; key += T::span) {
        if (softmax.template can_skip<T::span>(score, first, key)) continue;
        const Tile<T, T::span, 1, K> keys(k, key);
        const Tile<T, T::span, 2, V> values(v, key);
        __syncthreads();
        auto weights = dots<T>(queries, keys);
        softmax.take(weights, score, first, key);
        for_each_element<T::chunk>([&](int j, int i, int side, int) { sums.at[j][i] *= softmax.fade[side]; });
        for_each_element<T::span>([&](int j, int i, int side, int column) {
            weights.at[j][i] *= dropout(first + own_row(side), key + column);
        });
        blend<T>(sums, weights, values);
    }
    const Real inverse[2] = {softmax.inverse_total(0, score.zero_if_all_masked),
                             softmax.inverse_total(1, score.zero_if_all_masked)};
    for_each_element<T::chunk>([&](int j, int i, int side, int) { sums.at[j][i] *= inverse[side]; });
    write_rows(sums, y, first);
#pragma unroll
    for (int side = 0; side < 2; ++side) {
        const i64 query = first + own_row(side);
        if (log_sum_exp.holds(query, lane_column()) && blockIdx.y == 0)
            log_sum_exp.at(query, 0) = float(softmax.shift(side) - logarithm(inverse[side]));
    }
}

/// Passes over the keys twice: for the statistics, which it leaves to attend_to_keys(), and for dq.
template <class T, class Q, class K, class V, class Score, class Dy, class Real, class Dq>
DEVICE void attend_to_queries(i64 first, Matrix<const Q> q, Matrix<const K> k, Matrix<const V> v, Score score,
                              Dropout dropout, Matrix<const Dy> dy, RowStatistics<Real>* statistics,
                              Matrix<Dq> dq) {
    const Tile<T, T::rows, 0, Q> queries(q, first);
    const Tile<T, T::rows, 1, Dy> gradients(dy, first);
    RunningSoftmax<Real> softmax;
    const auto for_each_span = [&](const auto& visit) {
#pragma unroll 1
        for (i64 key = 0; key < k.rows; key += T::span) {
            if (softmax.template can_skip<T::span>(score, first, key)) continue;
            const Tile<T, T::span, 2, K> keys(k, key);
            const Tile<T, T::span, 3, V> values(v, key);
            __syncthreads();
            auto slopes = dots<T>(gradients, values);
            for_each_element<T::span>([&](int j, int i, int side, int column) {
                slopes.at[j][i] *= dropout(first + own_row(side), key + column);
            });
            visit(key, keys, dots<T>(queries, keys), slopes);
        }
    };

    Real weighted[2] = {};
    for_each_span([&](i64 key, const auto&, auto weights, const auto& slopes) {
        softmax.take(weights, score, first, key);
        weighted[0] *= softmax.fade[0];
        weighted[1] *= softmax.fade[1];
        for_each_element<T::span>(
            [&](int j, int i, int side, int) { weighted[side] += weights.at[j][i] * slopes.at[j][i]; });
    });
    RowStatistics<Real> rows[2];
#pragma unroll
    for (int side = 0; side < 2; ++side) {
        const Real inverse = softmax.inverse_total(side, score.zero_if_all_masked);
        rows[side] = {softmax.shift(side), inverse, join_quad<Sum>(weighted[side]) * inverse};
        const i64 query = first + own_row(side);
        if (query < q.rows && lane_column() == 0 && blockIdx.y == 0) statistics[query] = rows[side];
    }

    Fragment<Real, T::chunk> sums;
    for_each_span([&](i64 key, const auto& keys, const auto& dots, auto slopes) {
        for_each_element<T::span>([&](int j, int i, int side, int column) {
            const Real weight = rows[side].weight(score(dots.at[j][i], first + own_row(side), key + column));
            slopes.at[j][i] = score.scale * weight * (slopes.at[j][i] - rows[side].mean_slope);
        });
        blend<T>(sums, slopes, keys);
    });
    write_rows(sums, dq, first);
}

template <class T, class Q, class K, class V, class Score, class Dy, class Real, class Dk, class Dv>
DEVICE void attend_to_keys(i64 first, Matrix<const Q> q, Matrix<const K> k, Matrix<const V> v, Score score,
                           Dropout dropout, Matrix<const Dy> dy, const RowStatistics<Real>* statistics,
                           Matrix<Dk> dk, Matrix<Dv> dv) {
    const Tile<T, T::rows, 0, K> keys(k, first);
    const Tile<T, T::rows, 1, V> values(v, first);
    Fragment<Real, T::chunk> key_sums;
    Fragment<Real, T::chunk> value_sums;
#pragma unroll 1
    for (i64 query = 0; query < q.rows; query += T::span) {
        // A row whose total is NaN has to pass that on.
        const auto hides = [&](int side, int column) {
            if (query + column >= q.rows) return true;
            const RowStatistics<Real> row = statistics[query + column];
            return row.inverse_total < highest<Real>() &&
                   score.hides(query + column, first + own_row(side), row.shift);
        };
        if (is_span_hidden<T::span>(hides)) continue;
        const Tile<T, T::span, 2, Q> queries(q, query);
        const Tile<T, T::span, 3, Dy> gradients(dy, query);
        __syncthreads();
        auto weights = dots<T>(keys, queries);
        auto slopes = dots<T>(values, gradients);
        for_each_element<T::span>([&](int j, int i, int side, int column) {
            const auto row = query + column < q.rows ? statistics[query + column] : RowStatistics<Real>{};
            weights.at[j][i] = row.weight(score(weights.at[j][i], query + column, first + own_row(side)));
            const float factor = dropout(query + column, first + own_row(side));
            slopes.at[j][i] = score.scale * weights.at[j][i] * (factor * slopes.at[j][i] - row.mean_slope);
            weights.at[j][i] *= factor;
        });
        blend<T>(value_sums, weights, gradients);
        blend<T>(key_sums, slopes, queries);
    }
    write_rows(key_sums, dk, first);
    write_rows(value_sums, dv, first);
}
