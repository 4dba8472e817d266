#pragma once

#include <vector>

#include "program/kernel.h"

namespace ortrain::cpu {

/// The order in which a Map walks its shape: a nest of loops, with one tile at each iteration of the
/// innermost.
struct Tiling {
    struct Loop {
        int axis = 0;
        int64_t step = 1;   ///< the elements that one iteration advances by
        int64_t trips = 1;  ///< the number of iterations, at least two
    };

    /// How many bytes a view advances by.
    struct Steps {
        int64_t row = 0;
        int64_t column = 0;
        Extents loop;      ///< for an iteration of each loop
        int64_t last = 0;  ///< to the element with the highest address
    };

    /// The inputs and then the outputs, with their axes reordered and merged. The last two are the tiles'
    /// rows and columns.
    std::vector<View> views;

    /// From the outermost. Those over reduced axes come last, so a total is finished before the next starts.
    std::vector<Loop> loops;

    std::vector<Steps> steps;  ///< for each view

    /// Of a whole tile. The last along an axis may be smaller.
    int64_t rows = 1;
    int64_t columns = 1;

    int64_t tiles = 1;
    int64_t tiles_per_group = 1;  ///< consecutive tiles that go into the same totals

    int row_axis() const { return views[0].rank() - 2; }
    int column_axis() const { return views[0].rank() - 1; }
};

/// A Map's inputs and then its outputs, with their axes merged, and in the order that suits their memory.
std::vector<View> views_by_strides(const Kernel& kernel);

Tiling choose_tiling(const Kernel& kernel);

}  // namespace ortrain::cpu
