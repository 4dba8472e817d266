#pragma once

#include <array>
#include <vector>

#include "kernels/cpu/range.h"
#include "program/kernel.h"

namespace ortrain::cpu {

/// Which pixels of a source each pixel of a target is made from, for channels-last images. It always has
/// three spatial axes, and counts pixels through the whole batch.
struct Sliding {
    /// The taps that miss the padding, at one position along one axis.
    struct Reach {
        int64_t pixel = 0;  ///< what the first of them adds to the number of the source's pixel
        int64_t tap = 0;    ///< and to the tap's number, which counts through the window in row-major order
        int64_t count = 0;
        int64_t frontier = 0;  ///< the source is read below this by all positions up to here
    };

    struct Axis {
        int64_t positions = 1;   ///< of the target
        int64_t pixel_step = 0;  ///< from one tap of a reach to the next
        int64_t tap_step = 0;

        /// The middle of a long axis is left out. It repeats the period before it, further along the source.
        std::vector<Reach> reaches{{0, 0, 1}};
        Range left_out;
        int64_t period = 1;
        int64_t advance = 0;

        Reach at(int64_t position) const {
            if (position >= left_out.end) return reaches[position - left_out.size()];
            if (position < left_out.begin) return reaches[position];
            const int64_t periods = (position - left_out.begin) / period + 1;
            const Reach& model = reaches[position - periods * period];
            return {model.pixel + periods * advance, model.tap, model.count,
                    model.frontier + periods * advance};
        }
    };

    /// Positions along the last axis that have the same taps. They lie a period apart, and their sources an
    /// advance.
    struct Run {
        int64_t first = 0;
        int64_t count = 0;
        Reach reach;  ///< of the first
    };

    /// From x to y.
    static Sliding forward(const Window& window, const View& x, const View& y);

    /// From y to x: each pixel of x is made from the windows that cover it.
    static Sliding backward(const Window& window, const View& x, const View& y);

    /// The targets before this one read no source from the result on. It never falls as the target rises, and
    /// at the start of an image it is that image's start.
    int64_t frontier(int64_t target) const;

    std::array<Axis, 3> axes;
    std::vector<Run> runs;
    int64_t taps = 1;

    /// Of one image.
    int64_t source_pixels = 1;
    int64_t target_pixels = 1;

    int outermost = 0;  ///< of the window's own axes
};

}  // namespace ortrain::cpu
