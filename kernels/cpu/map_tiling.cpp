#include "kernels/cpu/map_tiling.h"

#include <algorithm>
#include <cstdlib>

#include "kernels/cpu/range.h"
#include "kernels/cpu/tile.h"

namespace ortrain::cpu {
namespace {

/// Enough to hide the cost of calling a loop, and so few that several tiles stay in the first-level cache.
constexpr int64_t tile_elements = 2048;

/// The side of a tile that is read by columns and written by rows.
constexpr int64_t transposing_columns = 32;

void permute_all(std::vector<View>& views, const AxisOrder& order) {
    for (View& view : views) view = permuted(view, order);
}

/// The elements, of all the views, that are contiguous along an axis.
int64_t contiguous_along(const std::vector<View>& views, int axis) {
    int64_t elements = 0;
    for (const View& view : views) elements += view.strides[axis] == 1 ? distinct_elements(view) : 0;
    return elements;
}

/// Follows the order of one of the largest views: that whose innermost axis suits the others best.
void order_by_strides(std::vector<View>& views) {
    coalesce(views);
    if (views[0].rank() < 2) return;
    const auto merit = [&](const View& view) {
        return std::pair(distinct_elements(view), contiguous_along(views, axis_order(view).back()));
    };
    // From the back, so that an output wins a tie.
    permute_all(views, axis_order(*std::ranges::max_element(views.rbegin(), views.rend(), {}, merit)));
    coalesce(views);
}

void move_to_rows(std::vector<View>& views, int axis) {
    AxisOrder order = row_major_order(views[0].rank());
    std::rotate(order.begin() + axis, order.begin() + axis + 1, order.end() - 1);
    permute_all(views, order);
}

/// The axis along which a view is contiguous, for the largest that is strided along the columns. Else -1.
int transposed_axis(const std::vector<View>& views) {
    int found = -1;
    int64_t largest = 0;
    for (const View& view : views) {
        const auto unit = std::ranges::find(view.strides, 1);
        if (std::abs(view.strides.back()) <= 1 || unit == view.strides.end()) continue;
        if (distinct_elements(view) > largest) found = static_cast<int>(unit - view.strides.begin());
        largest = std::max(largest, distinct_elements(view));
    }
    return found;
}

/// Puts the two axes that make the best tiles last. Returns how many columns a tile should have at most.
int64_t choose_tile_axes(std::vector<View>& views) {
    const Extents& shape = views[0].shape;
    const int rows = views[0].rank() - 2;
    const int transposed = transposed_axis(views);
    if (transposed >= 0) {
        move_to_rows(views, transposed);
    } else if (shape[rows] * shape.back() < tile_elements / 8) {
        move_to_rows(views,
                     static_cast<int>(std::max_element(shape.begin(), shape.end() - 1) - shape.begin()));
    }
    // Rows so short would leave most of each vector empty.
    if (shape.back() < block_columns / 2 && shape[rows] > shape.back()) {
        AxisOrder order = row_major_order(views[0].rank());
        std::swap(order[rows], order.back());
        permute_all(views, order);
    } else if (transposed < 0) {
        return tile_elements;
    }
    return std::max(transposing_columns, tile_elements / shape[rows] / block_columns * block_columns);
}

/// Null if the Map has no output that combines.
const View* find_total(const Kernel& kernel, const std::vector<View>& views) {
    const auto& results = std::get<kernel::Map>(kernel.kind).results;
    for (size_t i = 0; i < results.size(); ++i) {
        if (results[i].combine != Combine::Replace) return &views[kernel.inputs.size() + i];
    }
    return nullptr;
}

void nest_loops(Tiling& tiling, const View* total) {
    const Extents& shape = tiling.views[0].shape;
    for (const bool reduced : {false, true}) {
        for (int axis = 0; axis < std::ssize(shape); ++axis) {
            if (reduced != (total != nullptr && total->strides[axis] == 0)) continue;
            const int64_t step = axis == tiling.column_axis() ? tiling.columns
                                 : axis == tiling.row_axis()  ? tiling.rows
                                                              : 1;
            const int64_t trips = divide_up(shape[axis], step);
            if (trips > 1) tiling.loops.push_back({axis, step, trips});
            tiling.tiles *= trips;
            if (reduced) tiling.tiles_per_group *= trips;
        }
    }
}

Tiling::Steps steps_of(const View& view, const Tiling& tiling) {
    const auto bytes = [&](int axis) { return view.strides[axis] * size_of(view.dtype); };
    Tiling::Steps steps{bytes(tiling.row_axis()), bytes(tiling.column_axis())};
    for (const Tiling::Loop& loop : tiling.loops) steps.loop.push_back(bytes(loop.axis) * loop.step);
    for (int axis = 0; axis < view.rank(); ++axis)
        steps.last += std::max<int64_t>((view.shape[axis] - 1) * bytes(axis), 0);
    return steps;
}

}  // namespace

std::vector<View> views_by_strides(const Kernel& kernel) {
    std::vector<View> views = kernel.inputs;
    views.insert(views.end(), kernel.outputs.begin(), kernel.outputs.end());
    order_by_strides(views);
    return views;
}

Tiling choose_tiling(const Kernel& kernel) {
    Tiling tiling{.views = views_by_strides(kernel)};
    std::vector<View>& views = tiling.views;
    while (views[0].rank() < 2) {
        for (View& view : views) {
            view.shape.insert(view.shape.begin(), 1);
            view.strides.insert(view.strides.begin(), 0);
        }
    }

    int64_t most_columns = choose_tile_axes(views);
    const View* total = find_total(kernel, views);
    // A sum down the columns would walk a row that is cut in several passes, which no prefetcher follows.
    if (total && total->strides.back() != 0 && most_columns == tile_elements) most_columns *= 2;
    const Extents& shape = views[0].shape;
    tiling.columns = std::min(shape.back(), align_up(even_piece(shape.back(), most_columns), block_columns));
    tiling.rows = even_piece(shape[tiling.row_axis()],
                             divide_up(tile_elements, align_up(tiling.columns, block_columns)));
    nest_loops(tiling, total);
    for (const View& view : views) tiling.steps.push_back(steps_of(view, tiling));
    return tiling;
}

}  // namespace ortrain::cpu
