#include <limits>

#include "kernels/cpu/kernels.h"
#include "kernels/cpu/stored_matrix.h"
#include "kernels/cpu/targets.h"
#include "kernels/cpu/threads.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/pool.cpp"
#include <hwy/foreach_target.h>

#include "kernels/cpu/sliding-inl.h"

// An image is a matrix here, with a row for each pixel of the batch.
HWY_BEFORE_NAMESPACE();
namespace ortrain::cpu::HWY_NAMESPACE {
namespace {

template <class Few>
struct Maxima {
    Few::Values values;
    std::array<hn::Vec<decltype(ints)>, Few::vectors> pixels;  ///< counted from the patch's first
};

template <class Few>
HWY_INLINE Maxima<Few> find_maxima(const Patch& patch, Few few, const auto& x) {
    Maxima<Few> best;
    ORTRAIN_UNROLLED for (int i = 0; i < Few::vectors; ++i) {
        best.values[i] = splat(-std::numeric_limits<float>::infinity());
        best.pixels[i] = hn::Zero(ints);
    }
    patch.for_each_tap([&](int64_t, int64_t pixel) HWY_ATTR {
        ORTRAIN_UNROLLED for (int i = 0; i < Few::vectors; ++i) {
            const Floats value = few.get(x.at(pixel, 0), i);
            // A NaN fails every comparison, so it wins against any number and loses to an earlier NaN.
            const auto wins =
                hn::AndNot(hn::Le(value, best.values[i]), hn::Eq(best.values[i], best.values[i]));
            best.values[i] = hn::IfThenElse(wins, value, best.values[i]);
            best.pixels[i] = hn::IfThenElse(hn::RebindMask(ints, wins), hn::Set(ints, pixel - patch.pixel),
                                            best.pixels[i]);
        }
    });
    return best;
}

template <class Few>
HWY_INLINE void maximum(const Patch& patch, Few few, const auto& x, const auto& y) {
    const Maxima best = find_maxima(patch, few, x);
    ORTRAIN_UNROLLED for (int i = 0; i < Few::vectors; ++i) few.set(y.at(patch.target, 0), i, best.values[i]);
}

template <class Few>
HWY_INLINE void maximum_gradient(const Patch& patch, Few few, const auto& x, const auto& dy,
                                 const Matrix& dx) {
    const Maxima best = find_maxima(patch, few, x);
    typename Few::Values gradients;
    ORTRAIN_UNROLLED for (int i = 0; i < Few::vectors; ++i) gradients[i] = few.get(dy.at(patch.target, 0), i);
    patch.for_each_tap([&](int64_t, int64_t pixel) HWY_ATTR {
        float* sums = dx.at(pixel, 0);
        ORTRAIN_UNROLLED for (int i = 0; i < Few::vectors; ++i) {
            const auto won =
                hn::RebindMask(floats, hn::Eq(best.pixels[i], hn::Set(ints, pixel - patch.pixel)));
            few.set(sums, i, hn::Add(few.get(sums, i), hn::IfThenElseZero(won, gradients[i])));
        }
    });
}

template <class Few>
HWY_INLINE void average(const Patch& patch, Few few, Floats taps, const auto& x, const auto& y) {
    typename Few::Values sums;
    ORTRAIN_UNROLLED for (int i = 0; i < Few::vectors; ++i) sums[i] = splat(0);
    patch.for_each_tap([&](int64_t, int64_t pixel) HWY_ATTR {
        ORTRAIN_UNROLLED for (int i = 0; i < Few::vectors; ++i) sums[i] =
            hn::Add(sums[i], few.get(x.at(pixel, 0), i));
    });
    ORTRAIN_UNROLLED for (int i = 0; i < Few::vectors; ++i)
        few.set(y.at(patch.target, 0), i, hn::Div(sums[i], taps));
}

template <class Few>
HWY_INLINE void average_gradient(const Patch& patch, Few few, Floats taps, const auto& dy, const Matrix& dx) {
    typename Few::Values shares;
    ORTRAIN_UNROLLED for (int i = 0; i < Few::vectors; ++i) shares[i] =
        hn::Div(few.get(dy.at(patch.target, 0), i), taps);
    patch.for_each_tap([&](int64_t, int64_t pixel) HWY_ATTR {
        float* sums = dx.at(pixel, 0);
        ORTRAIN_UNROLLED for (int i = 0; i < Few::vectors; ++i)
            few.set(sums, i, hn::Add(few.get(sums, i), shares[i]));
    });
}

template <class T>
HWY_NOINLINE HWY_FLATTEN void pool_typed(kernel::Pool::Pass pass, const Sliding& sliding, Range windows,
                                         const MatrixOf<T> x, const MatrixOf<T> y, const Matrix dx) {
    const Floats taps = splat(static_cast<float>(sliding.taps));
    const auto each = [&](const auto& compute) HWY_ATTR {
        for_each_patch(sliding, windows, [&](const Patch& patch) HWY_ATTR {
            for_each_few({0, y.columns}, [&](auto few) HWY_ATTR { compute(patch, few); });
        });
    };
    using enum kernel::Pool::Pass;
    if (pass == Max) each([&](const Patch& patch, auto few) HWY_ATTR { maximum(patch, few, x, y); });
    if (pass == MaxGradient)
        each([&](const Patch& patch, auto few) HWY_ATTR { maximum_gradient(patch, few, x, y, dx); });
    if (pass == Average)
        each([&](const Patch& patch, auto few) HWY_ATTR { average(patch, few, taps, x, y); });
    if (pass == AverageGradient)
        each([&](const Patch& patch, auto few) HWY_ATTR { average_gradient(patch, few, taps, y, dx); });
}

template <class T>
HWY_NOINLINE HWY_FLATTEN void locate_typed(const Sliding& sliding, Range windows, const MatrixOf<T> x,
                                           const MatrixOf<int64_t> indices, int64_t origin) {
    for_each_patch(sliding, windows, [&](const Patch& patch) HWY_ATTR {
        for (int64_t first = 0; first < x.columns; first += lanes) {
            std::array<int32_t, lanes> pixels;
            hn::StoreU(find_maxima(patch, Channels<1, false>{first, x.columns - first}, x).pixels[0], ints,
                       pixels.data());
            for (int64_t c = first; c < std::min(first + lanes, x.columns); ++c) {
                const int64_t index = origin + c * sliding.source_pixels + patch.pixel + pixels[c - first];
                *indices.at(patch.target, c) = patch.size() > 0 ? index : -1;
            }
        }
    });
}

}  // namespace

/// `origin` is what turns the number of a pixel into the index of its first channel.
void locate_maxima(const Sliding& sliding, Range windows, const StoredMatrix& x,
                   const MatrixOf<int64_t>& indices, int64_t origin) {
    with_element_type(x.dtype,
                      [&]<class T>(T) { locate_typed(sliding, windows, x.as<T>(), indices, origin); });
}

/// `x` and `y` have one type. `y` holds dy for the gradients, which add to `dx`.
void pool_windows(kernel::Pool::Pass pass, const Sliding& sliding, Range windows, const StoredMatrix& x,
                  const StoredMatrix& y, const Matrix& dx) {
    with_element_type(x.dtype,
                      [&]<class T>(T) { pool_typed(pass, sliding, windows, x.as<T>(), y.as<T>(), dx); });
}

}  // namespace ortrain::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ortrain::cpu {

HWY_EXPORT(pool_windows);
HWY_EXPORT(locate_maxima);

namespace {

using Pass = kernel::Pool::Pass;

bool is_gradient(Pass pass) { return pass == Pass::MaxGradient || pass == Pass::AverageGradient; }

/// Threads take whole images, or slices of their channels where images are too few. Windows that overlap then
/// never meet in two threads.
class PoolKernel final : public PreparedKernel {
public:
    PoolKernel(const Kernel& kernel, int threads)
        : pass_(std::get<kernel::Pool>(kernel.kind).pass),
          dtype_(kernel.inputs[0].dtype),
          images_(kernel.outputs[0].shape[0]),
          channels_(kernel.outputs[0].shape[1]) {
        const View& x = is_gradient(pass_) ? kernel.outputs[0] : kernel.inputs[0];
        const View& y = is_gradient(pass_) ? kernel.inputs.back() : kernel.outputs[0];
        sliding_ = Sliding::forward(std::get<kernel::Pool>(kernel.kind).window, x, y);
        const double work = 2.0 * y.size() * sliding_.taps;
        slices_ = std::min(Team::shares_of_each(threads, images_, work), divide_up(channels_, line_floats));
        team_ = Team(threads, images_ * slices_, work);
    }

    KernelNeeds needs() const override { return {}; }

    void run(const Operands& operands) override {
        team_.run([&](int, Range items) {
            for (int64_t item = items.begin; item < items.end; ++item) {
                run_slice(operands, item / slices_,
                          Range{0, channels_}.share(item % slices_, slices_, line_floats));
            }
        });
    }

private:
    void run_slice(const Operands& operands, int64_t image, Range channels) const {
        const auto slice = [&](const std::byte* address, DType dtype) {
            return StoredMatrix{const_cast<std::byte*>(address), dtype, {0, channels_}, {channels_, 1}}.block(
                {}, channels);
        };
        const StoredMatrix x = slice(operands.inputs[0], dtype_);
        const Range windows{image * sliding_.target_pixels, (image + 1) * sliding_.target_pixels};
        if (pass_ == Pass::MaxIndex) {
            auto* const first = reinterpret_cast<int64_t*>(operands.outputs[0]) + channels.begin;
            const int64_t origin = (image * (channels_ - 1) + channels.begin) * sliding_.source_pixels;
            return HWY_DYNAMIC_DISPATCH(locate_maxima)(sliding_, windows, x, {first, 0, channels_}, origin);
        }
        const auto pool = HWY_DYNAMIC_POINTER(pool_windows);
        if (!is_gradient(pass_)) {
            pool(pass_, sliding_, windows, x, slice(operands.outputs[0], dtype_), {});
            return;
        }
        const Matrix dx = slice(operands.outputs[0], DType::F32).plain();
        // Each part of dx is cleared just before it is added to, so that it passes through the cache once.
        for (Range few = windows.first(64); !few.empty(); few = windows.after(few)) {
            clear(dx.band({sliding_.frontier(few.begin), sliding_.frontier(few.end)}));
            pool(pass_, sliding_, few, x, slice(operands.inputs.back(), dtype_), dx);
        }
    }

    Pass pass_;
    DType dtype_;  ///< of all operands but dx
    int64_t images_;
    int64_t channels_;
    int64_t slices_ = 1;
    Sliding sliding_;
    Team team_;
};

}  // namespace

/// A gradient is a sum over windows, so it is written in float32.
Bf16Operands bf16_operands_of_pool(const Kernel& kernel) {
    const bool sums = is_gradient(std::get<kernel::Pool>(kernel.kind).pass);
    const View& y = sums ? kernel.inputs.back() : kernel.outputs[0];
    if (kernel.inputs[0].dtype != DType::BF16 || (is_float(y.dtype) && y.dtype != DType::BF16)) return {};
    Bf16Operands takes{true, true, true};
    takes[kernel.inputs.size()] = !sums;
    return takes;
}

std::unique_ptr<PreparedKernel> prepare_pool(const Kernel& kernel, int threads) {
    return std::make_unique<PoolKernel>(kernel, threads);
}

}  // namespace ortrain::cpu
#endif
