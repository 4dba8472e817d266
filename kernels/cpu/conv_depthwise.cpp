#include "kernels/cpu/conv.h"
#include "kernels/cpu/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/conv_depthwise.cpp"
#include <hwy/foreach_target.h>

#include "kernels/cpu/sliding-inl.h"

// Vectors run along the channels, so the weights are transposed to have a row for each tap.
HWY_BEFORE_NAMESPACE();
namespace ortrain::cpu::HWY_NAMESPACE {
namespace {

HWY_INLINE int64_t last_pixel(const Patch& patch) {
    int64_t last = patch.pixel;
    for (int i = 0; i < 3; ++i) last += std::max<int64_t>(0, (patch.counts[i] - 1) * patch.pixel_steps[i]);
    return last;
}

template <class T>
HWY_NOINLINE HWY_FLATTEN void filter_typed(const Sliding& sliding, Range pixels, const MatrixOf<T> source,
                                           const Matrix taps, const MatrixOf<T> target) {
    for_each_patch(sliding, pixels, [&](const Patch& patch) HWY_ATTR {
        const T* newest = source.at(last_pixel(patch), 0);
        T* result = target.at(patch.target, 0);
        for_each_few({0, source.columns}, [&]<class Few>(Few few) HWY_ATTR {
            few.prefetch_beyond(newest);
            few.prefetch_beyond(result);
            typename Few::Values sums;
            ORTRAIN_UNROLLED for (int i = 0; i < Few::vectors; ++i) sums[i] = splat(0);
            patch.for_each_tap([&](int64_t tap, int64_t pixel) HWY_ATTR {
                ORTRAIN_UNROLLED for (int i = 0; i < Few::vectors; ++i) {
                    sums[i] =
                        hn::MulAdd(few.get(source.at(pixel, 0), i), few.get(taps.at(tap, 0), i), sums[i]);
                }
            });
            ORTRAIN_UNROLLED for (int i = 0; i < Few::vectors; ++i) few.set(result, i, sums[i]);
        });
    });
}

template <class T>
HWY_NOINLINE HWY_FLATTEN void correlate_typed(const Sliding& sliding, Range pixels, const MatrixOf<T> x,
                                              const MatrixOf<T> dy, const Matrix taps) {
    for_each_patch(sliding, pixels, [&](const Patch& patch) HWY_ATTR {
        const T* newest = x.at(last_pixel(patch), 0);
        const T* gradient = dy.at(patch.target, 0);
        for_each_few({0, x.columns}, [&]<class Few>(Few few) HWY_ATTR {
            few.prefetch_beyond(newest);
            few.prefetch_beyond(gradient);
            typename Few::Values factors;
            ORTRAIN_UNROLLED for (int i = 0; i < Few::vectors; ++i) factors[i] = few.get(gradient, i);
            patch.for_each_tap([&](int64_t tap, int64_t pixel) HWY_ATTR {
                float* sums = taps.at(tap, 0);
                ORTRAIN_UNROLLED for (int i = 0; i < Few::vectors; ++i) {
                    few.set(sums, i, hn::MulAdd(few.get(x.at(pixel, 0), i), factors[i], few.get(sums, i)));
                }
            });
        });
    });
}

}  // namespace

/// The forward pass, or with a backward Sliding the input's gradient.
void filter(const Sliding& sliding, Range pixels, const StoredMatrix& source, const Matrix& taps,
            const StoredMatrix& target) {
    with_element_type(source.dtype, [&]<class T>(T) {
        filter_typed(sliding, pixels, source.as<T>(), taps, target.as<T>());
    });
}

/// Adds to the weights' gradient.
void correlate(const Sliding& sliding, Range pixels, const StoredMatrix& x, const StoredMatrix& dy,
               const Matrix& taps) {
    with_element_type(x.dtype,
                      [&]<class T>(T) { correlate_typed(sliding, pixels, x.as<T>(), dy.as<T>(), taps); });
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
          taps_{nullptr, conv.taps(), conv.groups, align_up(conv.groups, line_floats)} {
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
            copy(weights.transposed(), taps);
            HWY_DYNAMIC_DISPATCH(filter)(sliding_, pixels, forward ? x : y, taps, forward ? y : x);
            return;
        }
        Matrix sums = taps;
        sums.data = taps.at(taps.rows, 0);
        clear(taps);
        for (Range few = pixels.first(pixels_in_a_sum); !few.empty(); few = pixels.after(few)) {
            clear(sums);
            HWY_DYNAMIC_DISPATCH(correlate)(sliding_, few, x, y, sums);
            add(sums, taps);
        }
        copy(taps, weights.transposed());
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
