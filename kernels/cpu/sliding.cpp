#include "kernels/cpu/sliding.h"

#include <numeric>

namespace ortrain::cpu {
namespace {

/// The positions that no border reaches. None on a short axis, where looking up is faster than working out.
Range middle_of(const Window& window, int axis, int64_t positions) {
    constexpr int64_t fewest = 256;
    const int64_t margin = window.span(axis) + std::abs(window.pads_before[axis]) +
                           std::abs(window.pads_after[axis]) + 2 * window.strides[axis];
    return positions - 2 * margin >= fewest ? Range{margin, positions - margin} : Range{};
}

std::vector<Sliding::Run> runs_along(const Sliding::Axis& axis) {
    const auto continues = [&](const Sliding::Run& run, const Sliding::Reach& next) {
        return next.count == run.reach.count && next.tap == run.reach.tap &&
               next.pixel == run.reach.pixel + run.count * axis.advance;
    };
    std::vector<Sliding::Run> runs;
    for (int64_t phase = 0; phase < std::min(axis.period, axis.positions); ++phase) {
        for (int64_t position = phase; position < axis.positions; position += axis.period) {
            const Sliding::Reach reach = axis.at(position);
            if (position == phase || !continues(runs.back(), reach)) runs.push_back({position, 0, reach});
            ++runs.back().count;
        }
    }
    return runs;
}

/// `source_of(axis, position, tap)` gives a place along an axis of the source, or one outside it.
/// `tap_steps` are the distances between the taps that have a source, and `pixel_steps` between their
/// sources.
template <class SourceOf>
Sliding tabulate(const Window& window, const View& source, const View& target, const Extents& tap_steps,
                 const Extents& pixel_steps, bool is_backward, const SourceOf& source_of) {
    Sliding sliding{.outermost = 3 - window.rank()};
    for (int i = window.rank() - 1; i >= 0; --i) {
        Sliding::Axis& axis = sliding.axes[3 - window.rank() + i];
        axis = {target.shape[2 + i],
                pixel_steps[i] * sliding.source_pixels,
                tap_steps[i] * sliding.taps,
                {},
                middle_of(window, i, target.shape[2 + i]),
                is_backward ? window.strides[i] : 1,
                (is_backward ? 1 : window.strides[i]) * sliding.source_pixels};
        int64_t frontier = 0;
        for (int64_t position = 0; position < axis.positions; ++position) {
            if (position == axis.left_out.begin) position = axis.left_out.end;
            Sliding::Reach& reach = axis.reaches.emplace_back();
            for (int64_t tap = 0; tap < window.size[i]; ++tap) {
                const int64_t place = source_of(i, position, tap);
                if (place < 0 || place >= source.shape[2 + i]) continue;
                if (reach.count == 0) reach = {place * sliding.source_pixels, tap * sliding.taps};
                ++reach.count;
                frontier = std::max(frontier, (place + 1) * sliding.source_pixels);
            }
            reach.frontier = frontier;
        }
        sliding.taps *= window.size[i];
        sliding.source_pixels *= source.shape[2 + i];
        sliding.target_pixels *= target.shape[2 + i];
    }
    sliding.runs = runs_along(sliding.axes.back());
    return sliding;
}

}  // namespace

Sliding Sliding::forward(const Window& window, const View& x, const View& y) {
    return tabulate(window, x, y, Extents(window.rank(), 1), window.dilations, false,
                    [&](int i, int64_t position, int64_t tap) {
                        return position * window.strides[i] + tap * window.dilations[i] -
                               window.pads_before[i];
                    });
}

Sliding Sliding::backward(const Window& window, const View& x, const View& y) {
    Extents tap_steps;
    Extents pixel_steps;
    for (int i = 0; i < window.rank(); ++i) {
        const int64_t common = std::gcd(window.strides[i], window.dilations[i]);
        tap_steps.push_back(window.strides[i] / common);
        pixel_steps.push_back(-window.dilations[i] / common);
    }
    return tabulate(window, y, x, tap_steps, pixel_steps, true, [&](int i, int64_t position, int64_t tap) {
        const int64_t start = position + window.pads_before[i] - tap * window.dilations[i];
        return start % window.strides[i] == 0 ? start / window.strides[i] : -1;
    });
}

int64_t Sliding::frontier(int64_t target) const {
    const int64_t start = target / target_pixels * source_pixels;
    const int64_t within = target % target_pixels;
    const Axis& axis = axes[outermost];
    return within == 0 ? start : start + axis.at((within - 1) / (target_pixels / axis.positions)).frontier;
}

}  // namespace ortrain::cpu
