#include "kernels/cpu/conv.h"
#include "kernels/cpu/lookahead.h"
#include "kernels/cpu/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/conv_depthwise.cpp"
#include <hwy/foreach_target.h>

#include "kernels/cpu/sliding-inl.h"

// Vectors run along the channels, so the weights are transposed: they have a row for each member of a group
// and each tap, with room for whole vectors. A vector holds whole groups, and a permutation spreads one
// member of each over its group.
HWY_BEFORE_NAMESPACE();
namespace ortrain::cpu::HWY_NAMESPACE {
namespace {

#if HWY_ARCH_ARM_A64
/// GCC takes NEON's intrinsic for a call that may read memory, and would store every sum at every tap.
HWY_INLINE Floats MulAdd(Floats a, Floats b, Floats sum) {
    asm("fmla %0.4s, %1.4s, %2.4s" : "+w"(sum.raw) : "w"(a.raw), "w"(b.raw));
    return sum;
}
#else
using hn::MulAdd;
#endif

/// Groups of one channel, which need no permutation.
struct LoneChannels {
    /// Visits (row of the weights, the permutation) for each member.
    static HWY_INLINE void for_each_member(int64_t tap, const auto& visit) {
        visit(tap, [](Floats x) HWY_ATTR { return x; });
    }
};

struct Groups {
    int64_t members;  ///< a power of two
    int64_t taps;

    HWY_INLINE void for_each_member(int64_t tap, const auto& visit) const {
        auto sources = hn::And(hn::Iota(ints, 0), hn::Set(ints, -members));
        for (int64_t member = 0; member < members; ++member, sources = hn::Add(sources, hn::Set(ints, 1))) {
            const auto indices = hn::IndicesFromVec(floats, sources);
            visit(member * taps + tap, [&](Floats x) HWY_ATTR { return hn::TableLookupLanes(x, indices); });
        }
    }
};

/// A few channels of a few targets that have the same taps: as many as the registers hold.
template <int pixels, class Few>
struct RegisterTile {
    using Values = std::array<typename Few::Values, pixels>;

    Patch patch;  ///< of the first target
    Few few;
    int64_t period;
    int64_t advance;

    HWY_INLINE int64_t target(int pixel) const { return patch.target + pixel * period; }

    /// Visits (pixel, vector).
    static HWY_INLINE void for_each(const auto& visit) {
        ORTRAIN_UNROLLED for (int p = 0; p < pixels; ++p) {
            ORTRAIN_UNROLLED for (int i = 0; i < Few::vectors; ++i) visit(p, i);
        }
    }

    /// Visits (row of the weights, source) for each term. `source(pixel, vector)` is what those multiply.
    HWY_INLINE void for_each_term(const auto& groups, const auto& image, const auto& visit) const {
        patch.for_each_tap([&](int64_t tap, int64_t pixel) HWY_ATTR {
            groups.for_each_member(tap, [&](int64_t row, const auto& spread) HWY_ATTR {
                visit(row, [&](int p, int i)
                               HWY_ATTR { return spread(few.get(image.at(pixel + p * advance, 0), i)); });
            });
        });
    }
};

template <int pixels, class Few>
HWY_INLINE void take_tiles(const Sliding::Axis& axis, Few few, Patch& patch, int64_t& count,
                           const auto& visit) {
    for (; count >= pixels; count -= pixels) {
        visit(RegisterTile<pixels, Few>{patch, few, axis.period, axis.advance});
        patch.target += pixels * axis.period;
        patch.pixel += pixels * axis.advance;
    }
}

/// A few channels go through a whole strip, so that their windows overlap in the first-level cache. No
/// processor's prefetcher follows that order, so the next strip is fetched meanwhile.
template <class T>
HWY_INLINE void for_each_tile(const Sliding& sliding, Range pixels, const MatrixOf<T>& source,
                              const MatrixOf<T>& target, const auto& visit) {
    for_each_strip(sliding, pixels, [&](const Strip& strip) HWY_ATTR {
        const Range next = Range{0, target.rows}.after(strip.targets());
        const Range reached{sliding.frontier(next.begin), sliding.frontier(next.end)};
        const int64_t pixel_bytes = source.columns * sizeof(T);
        Lookahead ahead;
        ahead.add(source.at(reached.begin, 0), reached.size(), pixel_bytes, pixel_bytes);
        ahead.add(target.at(next.begin, 0), next.size(), pixel_bytes, pixel_bytes);
        Lookahead::Cursor cursor = ahead.start();
        const int64_t lines =
            divide_up(ahead.lines(), strip.targets().size() * divide_up(source.columns, lanes));

        const auto fetch_and_visit = [&]<int count, class Few>(const RegisterTile<count, Few>& tile)
                                         HWY_ATTR {
                                             cursor.fetch(lines * count * Few::vectors);
                                             visit(tile);
                                         };
        for_each_few({0, source.columns}, [&](auto few) HWY_ATTR {
            strip.for_each_run([&](Patch patch, int64_t count) HWY_ATTR {
                if constexpr (vector_registers == 32)
                    take_tiles<4>(sliding.axes.back(), few, patch, count, fetch_and_visit);
                take_tiles<2>(sliding.axes.back(), few, patch, count, fetch_and_visit);
                take_tiles<1>(sliding.axes.back(), few, patch, count, fetch_and_visit);
            });
        });
    });
}

template <class T>
HWY_NOINLINE HWY_FLATTEN void filter_typed(const Sliding& sliding, Range pixels, const auto groups,
                                           const MatrixOf<T> source, const Matrix taps,
                                           const MatrixOf<T> target) {
    for_each_tile(sliding, pixels, source, target, [&]<class Tile>(const Tile tile) HWY_ATTR {
        typename Tile::Values sums;
        Tile::for_each([&](int p, int i) HWY_ATTR { sums[p][i] = splat(0); });
        tile.for_each_term(groups, source, [&](int64_t row, const auto& x) HWY_ATTR {
            Tile::for_each([&](int p, int i) HWY_ATTR {
                sums[p][i] = MulAdd(x(p, i), load(taps.at(row, tile.few.first + i * lanes)), sums[p][i]);
            });
        });
        Tile::for_each([&](int p, int i)
                           HWY_ATTR { tile.few.set(target.at(tile.target(p), 0), i, sums[p][i]); });
    });
}

template <class T>
HWY_NOINLINE HWY_FLATTEN void correlate_typed(const Sliding& sliding, Range pixels, const auto groups,
                                              const MatrixOf<T> source, const MatrixOf<T> dy,
                                              const Matrix taps) {
    for_each_tile(sliding, pixels, source, dy, [&]<class Tile>(const Tile tile) HWY_ATTR {
        typename Tile::Values factors;
        Tile::for_each([&](int p, int i)
                           HWY_ATTR { factors[p][i] = tile.few.get(dy.at(tile.target(p), 0), i); });
        tile.for_each_term(groups, source, [&](int64_t row, const auto& x) HWY_ATTR {
            float* totals = taps.at(row, tile.few.first);
            typename Tile::Values::value_type sums;
            Tile::for_each([&](int p, int i) HWY_ATTR {
                sums[i] = MulAdd(x(p, i), factors[p][i], p == 0 ? load(totals + i * lanes) : sums[i]);
            });
            ORTRAIN_UNROLLED for (size_t i = 0; i < sums.size(); ++i) store(sums[i], totals + i * lanes);
        });
    });
}

/// Calls `visit(groups, element)` with the types that the loops are compiled for.
void with_types(const Sliding& sliding, const Matrix& taps, DType dtype, const auto& visit) {
    if (taps.rows > sliding.taps) return visit(Groups{taps.rows / sliding.taps, sliding.taps}, float{});
    with_element_type(dtype, [&](auto element) { visit(LoneChannels{}, element); });
}

}  // namespace

/// The forward pass, or with a backward Sliding the input's gradient.
void filter(const Sliding& sliding, Range pixels, const StoredMatrix& source, const Matrix& taps,
            const StoredMatrix& target) {
    with_types(sliding, taps, source.dtype, [&]<class T>(auto groups, T) {
        filter_typed(sliding, pixels, groups, source.as<T>(), taps, target.as<T>());
    });
}

/// Adds to the weights' gradient.
void correlate(const Sliding& sliding, Range pixels, const StoredMatrix& x, const StoredMatrix& dy,
               const Matrix& taps) {
    with_types(sliding, taps, x.dtype, [&]<class T>(auto groups, T) {
        correlate_typed(sliding, pixels, groups, x.as<T>(), dy.as<T>(), taps);
    });
}

}  // namespace ortrain::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ortrain::cpu {

HWY_EXPORT(filter);
HWY_EXPORT(correlate);

namespace {

/// There is one item, and its units are the target's pixels.
class DepthwiseConv final : public ConvKernel {
public:
    DepthwiseConv(const Convolution& conv, int threads)
        : ConvKernel(conv),
          sliding_((conv.pass == Pass::InputGradient ? Sliding::backward : Sliding::forward)(conv.window,
                                                                                             conv.x, conv.y)),
          taps_{nullptr, conv.weights.shape[1] * conv.taps(), conv.y.shape[1], odd_stride(conv.y.shape[1])} {
        divide(threads, 1, conv.images() * sliding_.target_pixels, 2 * taps_.rows * taps_.row_stride);
    }

private:
    /// A sum in float32 takes this many pixels before it joins the total, so that its error grows slowly.
    static constexpr int64_t pixels_in_a_sum = 512;

    void compute(const ConvOperands& operands, int64_t /*item*/, Range pixels,
                 float* scratch) const override {
        const auto& [x, weights, y] = operands;
        Matrix taps = taps_;
        taps.data = scratch;
        if (conv().pass != Pass::WeightGradient) {
            const bool forward = conv().pass == Pass::Forward;
            transpose_copy(weights.transposed(), taps);
            if (!forward) transpose_groups(taps);
            HWY_DYNAMIC_DISPATCH(filter)(sliding_, pixels, forward ? x : y, taps, forward ? y : x);
            return;
        }
        Matrix sums = taps;
        sums.data = taps.at(taps.rows, 0);
        clear(taps);
        for (Range few = pixels.first(pixels_in_a_sum); !few.empty(); few = pixels.after(few)) {
            std::fill_n(sums.data, sums.rows * sums.row_stride, 0.0F);
            HWY_DYNAMIC_DISPATCH(correlate)(sliding_, few, x, y, sums);
            add(sums, taps);
        }
        transpose_copy(taps.transposed(), weights);
    }

    /// Lets each group's inputs and outputs change places.
    void transpose_groups(const Matrix& taps) const {
        const int64_t members = conv().weights.shape[1];
        for (int64_t row = sliding_.taps; row < taps.rows; ++row) {
            const int64_t in = row / sliding_.taps;
            for (int64_t out = 0; out < in; ++out) {
                float* const lower = taps.at(row, out);
                float* const upper = taps.at(row - (in - out) * sliding_.taps, in);
                for (int64_t group = 0; group < taps.columns; group += members)
                    std::swap(lower[group], upper[group]);
            }
        }
    }

    Sliding sliding_;
    Matrix taps_;  ///< with no address
};

}  // namespace

std::unique_ptr<PreparedKernel> prepare_depthwise_conv(const Convolution& conv, int threads) {
    return std::make_unique<DepthwiseConv>(conv, threads);
}

}  // namespace ortrain::cpu
#endif
