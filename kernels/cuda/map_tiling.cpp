#include "kernels/cuda/map_tiling.h"

#include <algorithm>
#include <bit>

#include "kernels/cuda/recipe.h"

namespace ortrain::cuda {
namespace {

constexpr int64_t warp = 32;
constexpr int64_t block = 256;
constexpr int64_t blocks_that_fill_a_gpu = 512;

int64_t power_of_two_above(int64_t count) { return static_cast<int64_t>(std::bit_ceil<uint64_t>(count)); }

/// In the order of the operand that moves the most memory, which among equals is an output.
std::vector<View> in_walking_order(std::vector<View> views) {
    const auto bytes = [](const View& view) { return distinct_elements(view) * size_of(view.dtype); };
    const AxisOrder order = axis_order(*std::ranges::max_element(views.rbegin(), views.rend(), {}, bytes));
    for (View& view : views) view = permuted(view, order);
    coalesce(views);
    if (views[0].rank() == 0) {
        for (View& view : views) view = broadcast(view, {1});
    }
    return views;
}

int64_t width_of(const std::vector<View>& views) {
    int64_t width = widest_item(views);
    const auto is_wasted = [&] {
        return std::ranges::none_of(
            views, [&](const View& view) { return is_packed(view, view.rank() - 1, width); });
    };
    while (is_wasted()) width /= 2;
    return width;
}

void shape_block(MapTiling& tiling) {
    const int64_t kept = power_of_two_above(tiling.kept_items);
    const int64_t reduced = power_of_two_above(tiling.reduced_items);
    if (tiling.reduces_rows()) {
        tiling.lanes = std::clamp(reduced / 4, std::min(reduced, warp), block);
    } else if (kept < blocks_that_fill_a_gpu * block) {
        tiling.lanes = std::clamp<int64_t>(reduced / 4, 1, block / std::min(kept, warp));
    }
    tiling.places = std::clamp(kept, divide_up(warp, tiling.lanes), block / tiling.lanes);
}

/// A split costs a second launch. It also keeps a thread's float32 sum short, and so exact enough.
int64_t splits_of(const MapTiling& tiling) {
    constexpr int64_t worth_a_launch = 32;
    constexpr int64_t fewest_trips = 8;
    constexpr int64_t most_trips = 1024;
    const int64_t trips = divide_up(tiling.reduced_items, tiling.lanes);
    if (trips < worth_a_launch) return 1;
    const int64_t to_fill = blocks_that_fill_a_gpu / divide_up(tiling.kept_items, tiling.places);
    return std::min<int64_t>(std::max(std::min(to_fill, trips / fewest_trips), divide_up(trips, most_trips)),
                             0xffff);
}

}  // namespace

int64_t widest_item(const std::vector<View>& views) {
    int64_t narrowest = 8;
    int64_t widest = 1;
    for (const View& view : views) {
        if (view.strides.back() != 1) continue;
        narrowest = std::min(narrowest, size_of(view.dtype));
        widest = std::max(widest, size_of(view.dtype));
    }
    return std::min({16 / narrowest, 32 / widest, int64_t{8}});
}

MapTiling tile_map(const kernel::Map& map, const std::vector<View>& inputs, const std::vector<View>& outputs,
                   bool may_split) {
    std::vector<View> views = inputs;
    views.insert(views.end(), outputs.begin(), outputs.end());
    MapTiling tiling{.views = in_walking_order(std::move(views))};
    tiling.width = width_of(tiling.views);

    const Extents& shape = tiling.views[0].shape;
    tiling.is_reduced.resize(shape.size());
    for (size_t i = 0; i < outputs.size(); ++i) {
        if (map.results[i].combine == Combine::Replace) continue;
        for (size_t axis = 0; axis < shape.size(); ++axis)
            tiling.is_reduced[axis] = tiling.views[inputs.size() + i].strides[axis] == 0;
    }
    for (int axis = 0; axis <= tiling.last_axis(); ++axis) {
        (tiling.is_reduced[axis] ? tiling.reduced_items : tiling.kept_items) *=
            axis == tiling.last_axis() ? shape[axis] / tiling.width : shape[axis];
    }
    shape_block(tiling);
    if (may_split) tiling.splits = splits_of(tiling);
    return tiling;
}

}  // namespace ortrain::cuda
