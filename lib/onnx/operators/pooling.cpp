// Pools over windows, over whole images, and across channels.

#include <algorithm>

#include "onnx/operators/formulas.h"
#include "onnx/operators/table.h"
#include "onnx/operators/windows.h"
#include "ops/ops.h"
#include "ops/sliding.h"

namespace ortrain {
namespace {

Sliding pool_of(Call& call) {
    return sliding_of(call, call.input(), to_shape(call.integers("kernel_shape")));
}

/// With "ceil_mode", a last position may hang over the edge, as long as it does not start in the padding.
/// The overhang is more trailing padding: as much as any size needs, or just enough where the size is known.
Window with_overhang(Call& call, Window window, const Shape& spatial) {
    if (!call.flag("ceil_mode")) return window;
    for (int axis = 0; axis < window.rank(); ++axis) {
        const int64_t stride = window.strides[axis];
        int64_t enough = std::min(window.pads_after[axis] + stride - 1, window.span(axis) - 1);
        const Dim slack = spatial[axis] + window.pads_before[axis] + enough - window.span(axis);
        if (slack.is_constant() && slack.constant() > 0) enough -= slack.constant() % stride;
        window.pads_after[axis] = std::max(window.pads_after[axis], enough);
    }
    return window;
}

/// Indices into the flattened padded image, as indices into `x`, with its spatial axes in either order.
Value renumber(Value indices, Value padded, const Sliding& sliding, Value x, bool column_major) {
    if (padded == x && !column_major) return indices;
    const auto size = [&](const Dim& dim) { return dim_value(x.graph(), dim); };
    const std::span<const Dim> shape = x.shape();
    Value rest = indices;
    Value place = size(0);
    for (int axis = x.rank() - 1; axis >= 2; --axis) {
        const Value along = pointwise(ScalarOp::Rem, {rest, size(padded.dim(axis))});
        const Dim stride = product(column_major ? shape.subspan(2, axis - 2) : shape.subspan(axis + 1));
        place = place + (along - size(sliding.before[axis])) * size(stride);
        rest = rest / size(padded.dim(axis));
    }
    return rest * size(product(shape.subspan(2))) + place;
}

Values maximum(Call& call) {
    const Value x = call.input();
    const Sliding sliding = pool_of(call);
    const Value padded =
        sliding.padded(x, *uniform_number(identity_of(call.graph(), Combine::Max, x.dtype())));
    const Window window = with_overhang(call, sliding.window, spatial_shape(padded));
    const bool column_major = call.flag("storage_order");
    const Value y = max_pool(padded, window);
    if (!call.wants(1)) return {y, Value()};
    return {y, renumber(max_pool_indices(padded, window), padded, sliding, x, column_major)};
}

/// The mean over a window in which padding and overhang count as zeros.
Value diluted_mean(Call& call, const Sliding& sliding, Value x) {
    const Value padded = sliding.padded(x);
    return average_pool(padded, with_overhang(call, sliding.window, spatial_shape(padded)));
}

/// Pooling an image of ones gives the share of each window that counts.
Value average(Call& call) {
    const Value x = call.input();
    const Sliding sliding = pool_of(call);
    const Value y = diluted_mean(call, sliding, x);
    const Value ones = full(call.graph(), {x.dtype(), image_shape(1, 1, spatial_shape(x))}, 1);
    Value counted = sliding.padded(ones);
    Window window = with_overhang(call, sliding.window, spatial_shape(counted));
    if (call.flag("count_include_pad")) {
        Shape spatial = spatial_shape(counted);
        for (int axis = 0; axis < window.rank(); ++axis) {
            spatial[axis] = spatial[axis] + window.pads_before[axis] + sliding.window.pads_after[axis];
            window.pads_before[axis] = 0;
            window.pads_after[axis] -= sliding.window.pads_after[axis];
        }
        counted = full(call.graph(), {x.dtype(), image_shape(1, 1, spatial)}, 1);
    }
    const Extents none(window.rank(), 0);
    const bool all_count = uniform_number(counted) && window.pads_before == none && window.pads_after == none;
    return all_count ? y : y / average_pool(counted, window);
}

/// The p-th root of a sum of p-th powers. At zero its gradient is zero, as in PyTorch.
Value lp_norm(Call& call, const std::function<Value(Value)>& sum_of) {
    const auto p = static_cast<double>(call.integer("p", 2));
    require(p >= 1, "'p' must be positive");
    const Value x = widened(call.input());
    const Value sum = sum_of(p == 2 ? square(x) : pow(abs(x), p));
    return cast(where(equal(sum, 0), 0, pow(where(equal(sum, 0), 1, sum), 1 / p)), call.input().dtype());
}

Value lp_pool(Call& call) {
    const Sliding sliding = pool_of(call);
    const auto taps = static_cast<double>(element_count(sliding.window.size));
    return lp_norm(call, [&](Value powers) { return diluted_mean(call, sliding, powers) * taps; });
}

Axes spatial_axes(Value x) {
    require(x.rank() >= 2, "the input needs a batch axis and a channel axis");
    return axis_range(2, x.rank());
}

Value global_lp_pool(Call& call) {
    return lp_norm(call, [](Value powers) { return reduce_sum(powers, spatial_axes(powers)); });
}

/// The indices address the flattened result, as in onnxruntime and PyTorch.
Value max_unpool(Call& call) {
    const Value x = call.input();
    require(call.has("kernel_shape"), "the attribute 'kernel_shape' is missing");
    const Window window = stated_window(call, spatial_shape(x).size());
    Shape shape = x.shape();
    for (int axis = 0; axis < window.rank(); ++axis) {
        shape[2 + axis] = (shape[2 + axis] - 1) * window.strides[axis] + window.span(axis) -
                          window.pads_before[axis] - window.pads_after[axis];
    }
    if (call.has_input(2)) shape = call.input_dims(2);
    require(std::ssize(shape) == x.rank(), "the output's shape must have {} entries", x.rank());
    const Value zeros = full(call.graph(), {x.dtype(), {product(shape)}}, 0);
    return reshape(scatter(Combine::Replace, zeros, flatten(call.input(1)), flatten(x), 0), shape);
}

/// The channels become the rows of an image, for a window to slide down.
Value local_response_norm(Call& call) {
    const Value x = widened(call.input());
    const int64_t size = call.integer("size");
    const Window window{.size = {size, 1},
                        .strides = {1, 1},
                        .dilations = {1, 1},
                        .pads_before = {(size - 1) / 2, 0},
                        .pads_after = {size / 2, 0}};
    const Value squares = unsqueeze(flatten(square(x), 2, x.rank()), {1});
    const Value mean = reshape(average_pool(squares, window), x.shape());
    const Value base = call.number("bias", 1) + call.number("alpha", 1e-4) * mean;
    return cast(x * pow(base, -call.number("beta", 0.75)), call.input().dtype());
}

}  // namespace

OperatorTable pooling_operators() {
    return {
        {"MaxPool", maximum},
        {"AveragePool", average},
        {"LpPool", lp_pool},
        {"GlobalMaxPool", [](Value x) { return reduce_max(x, spatial_axes(x)); }},
        {"GlobalAveragePool",
         [](Value x) { return cast(reduce_mean(widened(x), spatial_axes(x)), x.dtype()); }},
        {"GlobalLpPool", global_lp_pool},
        {"MaxUnpool", max_unpool},
        {"LRN", local_response_norm},
    };
}

}  // namespace ortrain
