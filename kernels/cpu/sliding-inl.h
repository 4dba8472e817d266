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

/// Neighbouring targets within one row, which is a line along the last axis.
class Strip {
public:
    /// As many of the targets as lie in the row of the first.
    HWY_INLINE Strip(const Sliding& sliding, Range targets) : sliding_(sliding) {
        const auto& [depths, heights, widths] = sliding.axes;
        const int64_t within = targets.begin % sliding.target_pixels;
        const Sliding::Reach d = depths.at(within / widths.positions / heights.positions);
        const Sliding::Reach h = heights.at(within / widths.positions % heights.positions);
        positions_ = Range{within % widths.positions, widths.positions}.first(targets.size());
        row_ = {.target = targets.begin - positions_.begin,
                .pixel = targets.begin / sliding.target_pixels * sliding.source_pixels + d.pixel + h.pixel,
                .tap = d.tap + h.tap,
                .counts = {d.count, h.count},
                .pixel_steps = {depths.pixel_step, heights.pixel_step, widths.pixel_step},
                .tap_steps = {depths.tap_step, heights.tap_step, widths.tap_step}};
    }

    Range targets() const { return positions_.shifted(row_.target); }

    /// Visits the first patch of each of the Sliding's runs, and the number of its patches.
    template <class Visit>
    HWY_INLINE void for_each_run(const Visit& visit) const {
        const Sliding::Axis& axis = sliding_.axes.back();
        for (const Sliding::Run& run : sliding_.runs) {
            const Range own = positions_.size() == axis.positions ? Range{0, run.count} : part_of(run);
            if (own.empty()) continue;
            Patch patch = row_;
            patch.target += run.first + own.begin * axis.period;
            patch.pixel += run.reach.pixel + own.begin * axis.advance;
            patch.tap += run.reach.tap;
            patch.counts[2] = run.reach.count;
            visit(patch, own.size());
        }
    }

private:
    Range part_of(const Sliding::Run& run) const {
        const auto before = [&](int64_t position) {
            return divide_up(std::max<int64_t>(position - run.first, 0), sliding_.axes.back().period);
        };
        return {before(positions_.begin), std::min(before(positions_.end), run.count)};
    }

    const Sliding& sliding_;
    Range positions_;
    Patch row_;  ///< with nothing of the last axis yet
};

/// The strips are short enough for their pixels to stay in the cache.
template <class Visit>
HWY_INLINE void for_each_strip(const Sliding& sliding, Range targets, const Visit& visit) {
    constexpr int64_t longest = 256;
    while (!targets.empty()) {
        const Strip strip(sliding, targets.first(longest));
        visit(strip);
        targets.begin = strip.targets().end;
    }
}

template <class Visit>
HWY_INLINE void for_each_run(const Sliding& sliding, Range targets, const Visit& visit) {
    for_each_strip(sliding, targets, [&](const Strip& strip) HWY_ATTR { strip.for_each_run(visit); });
}

/// In the targets' order, for a forward Sliding.
template <class Visit>
HWY_INLINE void for_each_patch(const Sliding& sliding, Range targets, const Visit& visit) {
    const int64_t period = sliding.axes.back().period;
    const int64_t advance = sliding.axes.back().advance;
    for_each_run(sliding, targets, [&](Patch patch, int64_t count) HWY_ATTR {
        for (; count > 0; --count, patch.target += period, patch.pixel += advance) visit(patch);
    });
}

/// Neighbouring channels of a pixel: some vectors, of which the last may have only the few lanes that are
/// left.
template <int count, bool whole>
struct Channels {
    static constexpr int vectors = count;
    using Values = std::array<Floats, vectors>;

    int64_t first;
    int64_t left;  ///< for the last vector

    HWY_INLINE int64_t lanes_of(int i) const { return whole || i + 1 < vectors ? lanes : left; }
    HWY_INLINE Floats get(const auto* pixel, int i) const {
        return load(pixel + first + i * lanes, lanes_of(i));
    }
    HWY_INLINE void set(auto* pixel, int i, Floats x) const {
        store(x, pixel + first + i * lanes, lanes_of(i));
    }
};

/// Several vectors at a time share the cost of walking a patch.
template <class Visit>
HWY_INLINE void for_each_few(Range channels, const Visit& visit) {
    int64_t c = channels.begin;
    for (; c + 4 * lanes <= channels.end; c += 4 * lanes) visit(Channels<4, true>{c});
    for (; c + lanes < channels.end; c += 2 * lanes) visit(Channels<2, false>{c, channels.end - c - lanes});
    if (c < channels.end) visit(Channels<1, false>{c, channels.end - c});
}

}  // namespace ortrain::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
