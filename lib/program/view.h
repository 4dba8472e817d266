#pragma once

#include <optional>
#include <span>
#include <vector>

#include "base/dtype.h"
#include "base/sizes.h"

namespace ortrain {

/// An index into Program::buffers.
using BufferId = int;

/// Axes from the outermost in memory to the innermost.
using AxisOrder = std::vector<int>;

/// A tensor as it lies in a buffer. Offset and strides count elements. A stride may be negative, or zero
/// where the axis is broadcast; that of an axis of extent 1 means nothing.
struct View {
    BufferId buffer = -1;
    DType dtype = DType::F32;
    Extents shape;
    Extents strides;
    int64_t offset = 0;

    int rank() const { return static_cast<int>(shape.size()); }
    int64_t size() const { return element_count(shape); }
};

AxisOrder row_major_order(int rank);

/// For [batch, channels, spatial...]: batch, then the spatial axes, then channels.
AxisOrder channels_last_order(int rank);

/// A view that fills a buffer from its start, with its axes nested in the given order.
View dense_view(BufferId buffer, DType dtype, Extents shape, const AxisOrder& order);

/// The order of the axes by falling stride. Axes that are broadcast or of extent 1 keep their place.
AxisOrder axis_order(const View& view);

/// Whether the elements follow each other without gaps or repeats, in that order or in any.
bool is_dense(const View& view, const AxisOrder& order);
bool is_dense(const View& view);

/// Whether both name the same element of their buffers at every index, whichever buffers those are.
bool same_layout(const View& a, const View& b);

/// The number of elements, not counting repeats along broadcast axes.
int64_t distinct_elements(const View& view);

/// Axis i of the result is axis `axes[i]` of the view.
View permuted(const View& view, std::span<const int> axes);

/// Repeated to fill `shape`, by NumPy's rule.
View broadcast(const View& view, const Extents& shape);

/// `count` elements of an axis, from `start` in steps of `step`.
View sliced(View view, int axis, int64_t start, int64_t count, int64_t step = 1);

/// The same elements in the same row-major order under another shape, where strides can express that.
std::optional<View> reshaped(const View& view, const Extents& shape);

/// A view that runs along with `seen`, as it runs along with `made`, which has the same dense elements.
std::optional<View> alongside(const View& view, const View& seen, const View& made);

/// Gives views of one shape the fewest axes that serve them all: it drops those of extent 1, and merges
/// neighbours that every view walks as one.
void coalesce(std::span<View> views);

}  // namespace ortrain
