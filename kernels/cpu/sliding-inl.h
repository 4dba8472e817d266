// Compiled once for each of Highway's targets.
#if defined(ORTRAIN_SLIDING_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef ORTRAIN_SLIDING_INL_H
#undef ORTRAIN_SLIDING_INL_H
#else
#define ORTRAIN_SLIDING_INL_H
#endif

#include "kernels/cpu/sliding.h"
#include "kernels/cpu/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
/// The loops over a Sliding that pools and convolutions share.
namespace ortrain::cpu::HWY_NAMESPACE {

/// What one pixel of the target is made from: a box of the source's pixels, and of the window's taps.
struct Patch {
    int64_t target;
    int64_t pixel;
    int64_t tap;
    std::array<int64_t, 3> counts;
    std::array<int64_t, 3> pixel_steps;
    std::array<int64_t, 3> tap_steps;

    int64_t size() const { return counts[0] * counts[1] * counts[2]; }

    /// Visits the first tap and pixel of each line along the last axis.
    template <class Visit>
    HWY_INLINE void for_each_line(const Visit& visit) const {
        for (int64_t i = 0; i < counts[0]; ++i) {
            for (int64_t j = 0; j < counts[1]; ++j) {
                visit(tap + i * tap_steps[0] + j * tap_steps[1],
                      pixel + i * pixel_steps[0] + j * pixel_steps[1]);
            }
        }
    }

    template <class Visit>
    HWY_INLINE void for_each_tap(const Visit& visit) const {
        for_each_line([&](int64_t first_tap, int64_t first_pixel) HWY_ATTR {
            for (int64_t k = 0; k < counts[2]; ++k)
                visit(first_tap + k * tap_steps[2], first_pixel + k * pixel_steps[2]);
        });
    }
};

template <class Visit>
HWY_INLINE void for_each_patch(const Sliding& sliding, Range targets, const Visit& visit) {
    const auto& [depths, heights, widths] = sliding.axes;
    const int64_t height = heights.positions;
    const int64_t width = widths.positions;
    Patch patch{.target = targets.begin,
                .pixel_steps = {depths.pixel_step, heights.pixel_step, widths.pixel_step},
                .tap_steps = {depths.tap_step, heights.tap_step, widths.tap_step}};
    while (patch.target < targets.end) {
        const int64_t start = patch.target / sliding.target_pixels * sliding.source_pixels;
        const int64_t within = patch.target % sliding.target_pixels;
        const Sliding::Reach d = depths.at(within / width / height);
        const Sliding::Reach h = heights.at(within / width % height);
        for (int64_t i = within % width; i < width && patch.target < targets.end; ++i, ++patch.target) {
            const Sliding::Reach w = widths.at(i);
            patch.pixel = start + d.pixel + h.pixel + w.pixel;
            patch.tap = d.tap + h.tap + w.tap;
            patch.counts = {d.count, h.count, w.count};
            visit(patch);
        }
    }
}

/// Neighbouring channels of a pixel: some whole vectors, or else the few lanes that are left.
template <int count, bool whole>
struct Channels {
    static constexpr int vectors = count;
    using Values = std::array<Floats, vectors>;

    int64_t first;
    int64_t left;

    HWY_INLINE Floats get(const auto* pixel, int i) const {
        return load(pixel + first + i * lanes, whole ? lanes : left);
    }

    HWY_INLINE void set(auto* pixel, int i, Floats x) const {
        store(x, pixel + first + i * lanes, whole ? lanes : left);
    }

    /// Asks for the same place a page further on, where the processor's own prefetcher does not go.
    template <class T>
    HWY_INLINE void prefetch_beyond(const T* pixel) const {
        ORTRAIN_UNROLLED for (size_t i = 0; i < vectors * lanes * sizeof(T); i += 64) {
            __builtin_prefetch(reinterpret_cast<const std::byte*>(pixel + first) + i + 4096, 0, 2);
        }
    }
};

/// Several vectors at a time share the cost of walking a patch.
template <class Visit>
HWY_INLINE void for_each_few(Range channels, const Visit& visit) {
    int64_t c = channels.begin;
    for (; c + 4 * lanes <= channels.end; c += 4 * lanes) visit(Channels<4, true>{c});
    for (; c + 2 * lanes <= channels.end; c += 2 * lanes) visit(Channels<2, true>{c});
    for (; c < channels.end; c += lanes) visit(Channels<1, false>{c, channels.end - c});
}

}  // namespace ortrain::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
