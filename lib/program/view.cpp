#include "program/view.h"

#include <algorithm>
#include <cstdlib>
#include <numeric>

#include "base/error.h"

namespace ortrain {

AxisOrder row_major_order(int rank) {
    AxisOrder order(rank);
    std::iota(order.begin(), order.end(), 0);
    return order;
}

AxisOrder channels_last_order(int rank) {
    AxisOrder order = row_major_order(rank);
    if (rank > 2) std::rotate(order.begin() + 1, order.begin() + 2, order.end());
    return order;
}

View dense_view(BufferId buffer, DType dtype, Extents shape, const AxisOrder& order) {
    Extents strides(shape.size());
    int64_t stride = 1;
    for (auto axis = order.rbegin(); axis != order.rend(); ++axis) {
        strides[*axis] = stride;
        stride = checked_multiply(stride, std::max<int64_t>(shape[*axis], 1));
    }
    return {buffer, dtype, std::move(shape), std::move(strides)};
}

AxisOrder axis_order(const View& view) {
    const auto moves = [&](int axis) { return view.shape[axis] > 1 && view.strides[axis] != 0; };
    AxisOrder order = row_major_order(view.rank());
    AxisOrder moving;
    std::ranges::copy_if(order, std::back_inserter(moving), moves);
    std::ranges::stable_sort(moving, std::greater{}, [&](int axis) { return std::abs(view.strides[axis]); });
    auto next = moving.begin();
    for (int& axis : order) {
        if (moves(axis)) axis = *next++;
    }
    return order;
}

bool is_dense(const View& view, const AxisOrder& order) {
    View dense = dense_view(view.buffer, view.dtype, view.shape, order);
    dense.offset = view.offset;
    return same_layout(view, dense);
}

bool is_dense(const View& view) { return is_dense(view, axis_order(view)); }

bool same_layout(const View& a, const View& b) {
    if (a.shape != b.shape || a.offset != b.offset || size_of(a.dtype) != size_of(b.dtype)) return false;
    for (int axis = 0; axis < a.rank(); ++axis) {
        if (a.shape[axis] > 1 && a.strides[axis] != b.strides[axis]) return false;
    }
    return true;
}

int64_t distinct_elements(const View& view) {
    int64_t count = 1;
    for (int axis = 0; axis < view.rank(); ++axis) {
        if (view.strides[axis] != 0 || view.shape[axis] == 0) count *= view.shape[axis];
    }
    return count;
}

View permuted(const View& view, std::span<const int> axes) {
    View result = view;
    for (int axis = 0; axis < view.rank(); ++axis) {
        result.shape[axis] = view.shape[axes[axis]];
        result.strides[axis] = view.strides[axes[axis]];
    }
    return result;
}

View broadcast(const View& view, const Extents& shape) {
    ensure(view.shape.size() <= shape.size(), "broadcasting cannot lower the rank");
    View result{view.buffer, view.dtype, shape, Extents(shape.size(), 0), view.offset};
    const size_t added = shape.size() - view.shape.size();
    for (int axis = 0; axis < view.rank(); ++axis) {
        if (view.shape[axis] == 1) continue;
        ensure(view.shape[axis] == shape[added + axis], "only an axis of extent 1 can be broadcast");
        result.strides[added + axis] = view.strides[axis];
    }
    return result;
}

View sliced(View view, int axis, int64_t start, int64_t count, int64_t step) {
    if (count > 0) view.offset += start * view.strides[axis];
    if (count > 1) view.strides[axis] *= step;
    view.shape[axis] = count;
    return view;
}

std::optional<View> reshaped(const View& view, const Extents& shape) {
    View result{view.buffer, view.dtype, shape, Extents(shape.size(), 0), view.offset};
    if (view.size() == 0) return result;

    // Each new axis must lie within one run of evenly spaced elements.
    View runs = view;
    coalesce({&runs, 1});
    int run = runs.rank();
    int64_t left = 1;
    int64_t stride = 1;
    for (size_t axis = shape.size(); axis-- > 0;) {
        if (shape[axis] > 1 && left == 1) {
            left = runs.shape[--run];
            stride = runs.strides[run];
        }
        if (left % shape[axis] != 0) return std::nullopt;
        result.strides[axis] = stride;
        stride *= shape[axis];
        left /= shape[axis];
    }
    return result;
}

std::optional<View> alongside(const View& view, const View& seen, const View& made) {
    const AxisOrder order = axis_order(made);
    const auto in_memory_order = reshaped(permuted(view, axis_order(seen)), permuted(made, order).shape);
    if (!in_memory_order) return std::nullopt;
    AxisOrder back(order.size());
    for (int i = 0; i < std::ssize(order); ++i) back[order[i]] = i;
    return permuted(*in_memory_order, back);
}

void coalesce(std::span<View> views) {
    if (views.empty()) return;
    const Extents shape = views.front().shape;
    int kept = 0;
    for (size_t axis = 0; axis < shape.size(); ++axis) {
        if (shape[axis] == 1) continue;
        const bool merges = kept > 0 && std::ranges::all_of(views, [&](const View& view) {
                                return view.strides[kept - 1] == view.strides[axis] * shape[axis];
                            });
        if (!merges) ++kept;
        for (View& view : views) {
            view.shape[kept - 1] = merges ? view.shape[kept - 1] * shape[axis] : shape[axis];
            view.strides[kept - 1] = view.strides[axis];
        }
    }
    for (View& view : views) {
        view.shape.resize(kept);
        view.strides.resize(kept);
    }
}

}  // namespace ortrain
