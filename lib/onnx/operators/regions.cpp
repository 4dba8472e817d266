// Pooling of regions of interest into a fixed grid of bins. As in torchvision, the regions get no gradient.

#include <cmath>

#include "onnx/operators/formulas.h"
#include "onnx/operators/interpolation.h"
#include "onnx/operators/table.h"
#include "ops/ops.h"

namespace ortrain {
namespace {

/// The regions along one axis of the image.
struct Spans {
    Value start;  ///< [regions, 1]
    Value end;
    Dim extent;
    int64_t bins = 1;

    Value bin_numbers() const { return cast(iota(start.graph(), bins), start.dtype()); }
};

/// `boxes` has rows of x1, y1, x2, y2, and `axis` is 0 for y and 1 for x. As in torchvision, the boxes get
/// no gradient.
Spans spans_of(Call& call, Value boxes, int axis, int64_t bins) {
    require(!provably_differ(boxes.dim(1), 4), "a region needs four coordinates");
    require(bins > 0, "the result's height and width must be positive");
    const Value scaled = stop_gradient(widened(boxes)) * call.number("spatial_scale", 1);
    return {slice(scaled, 1, 1 - axis, 1), slice(scaled, 1, 3 - axis, 1), call.input().dim(2 + axis), bins};
}

/// The taps of all of each bin's samples, as [taps, regions, bins], weighted for their mean or their maximum.
///
/// Without a sampling ratio, a bin has a sample for each pixel of its size, which only the data knows. So
/// this takes as many as can fall in the image, and one beyond each edge; spare ones repeat the last.
Taps bin_taps(Call& call, const Spans& spans, bool for_mean) {
    const bool centred =
        call.opset() >= 16 &&
        call.choice("coordinate_transformation_mode", {"half_pixel", "output_half_pixel"}) == "half_pixel";
    const int64_t ratio = call.integer("sampling_ratio", 0);
    Graph& graph = call.graph();
    const DType dtype = spans.start.dtype();
    const Value length = spans.end - spans.start;
    const Value bin = (centred ? length : max(length, 1)) / static_cast<double>(spans.bins);
    const Value origin = spans.start - (centred ? 0.5 : 0) + spans.bin_numbers() * bin;
    const Value count = ratio > 0 ? dim_value(graph, ratio, dtype) : ceil(bin);
    const Value spacing = bin / max(count, 1);

    Value sample = cast(unsqueeze(iota(graph, ratio > 0 ? ratio : spans.extent + 6), {1, 2}), dtype);
    if (ratio <= 0) sample = sample + where(count > 1, max(floor((-1 - origin) / spacing) - 1, 0), 0);
    const Value at = origin + (min(sample, count - 1) + 0.5) * spacing;
    const Value extent = dim_value(graph, spans.extent, dtype);
    const Value share = for_mean ? where(sample < count, 1 / count, 0) : cast(count > 0, dtype);
    const Taps taps = taps_around(clip(at, 0, extent - 1)).clamped(spans.extent);
    const Value weights = taps.weights * where((at >= -1) & (at <= extent), share, 0);
    return {flatten(taps.indices, 0, 2), flatten(weights, 0, 2)};
}

/// The taps as a weight for every pixel of the axis: [regions, bins, extent].
Value as_matrices(const Taps& taps, const Dim& extent, DType dtype) {
    const Value weights = cast(move_axis(taps.weights, 0, 2), dtype);
    const Value zeros = full(weights.graph(), {dtype, {weights.dim(0), weights.dim(1), extent}}, 0);
    return scatter_elements(Combine::Sum, zeros, move_axis(taps.indices, 0, 2), weights, 2);
}

/// For bins of any size: a matmul over the rows of all images, then one over the columns.
Value mean_by_matmuls(Value x, Value which, Taps rows, const Taps& columns) {
    rows.indices = rows.indices + unsqueeze(which, {1}) * dim_value(x.graph(), x.dim(2));
    const Value down = as_matrices(rows, x.dim(0) * x.dim(2), x.dtype());
    const Value row_means = matmul(down, flatten(flatten(swap_axes(x, 1, 2), 2, 4), 0, 2));
    const Value lines = reshape(row_means, {down.dim(0), down.dim(1) * x.dim(1), x.dim(3)});
    const Value means = matmul(lines, matrix_transpose(as_matrices(columns, x.dim(3), x.dtype())));
    return swap_axes(reshape(means, {down.dim(0), down.dim(1), x.dim(1), means.dim(2)}), 1, 2);
}

/// ONNX's maximum is over the weighted pixels, and not over the samples that they add up to.
Value roi_align(Call& call) {
    const Value x = call.input_of_rank(0, 4);
    const Value boxes = call.input_of_rank(1, 2);
    const Value which = reshape(cast(call.input(2), DType::I64), {boxes.dim(0)});
    const bool mean = call.choice("mode", {"avg", "max"}) == "avg";
    const Taps rows = bin_taps(call, spans_of(call, boxes, 0, call.integer("output_height", 1)), mean);
    const Taps columns = bin_taps(call, spans_of(call, boxes, 1, call.integer("output_width", 1)), mean);
    if (mean && call.integer("sampling_ratio", 0) <= 0) return mean_by_matmuls(x, which, rows, columns);
    const auto across = [](const Taps& taps, int axis) {
        return Taps{unsqueeze(taps.indices, {axis}), unsqueeze(taps.weights, {axis})};
    };
    const Value pixels = weighted_pixels(x, unsqueeze(which, {1, 2}), {across(rows, 3), across(columns, 2)});
    return move_axis(squeeze(reduce(mean ? Combine::Sum : Combine::Max, pixels, {0}), {0}), -1, 1);
}

/// Whether a pixel lies in a bin: [regions, bins, extent].
Value bin_members(const Spans& spans) {
    const auto nearest = [](Value x) { return sign(x) * floor(abs(x) + 0.5); };
    const Value start = nearest(spans.start);
    const Value bin = max(nearest(spans.end) - start + 1, 1) / static_cast<double>(spans.bins);
    const Value first = start + floor(spans.bin_numbers() * bin);
    const Value beyond = start + ceil((spans.bin_numbers() + 1) * bin);
    const Value pixel = cast(iota(start.graph(), spans.extent), start.dtype());
    return (pixel >= unsqueeze(first, {2})) & (pixel < unsqueeze(beyond, {2}));
}

/// A bin without pixels gives zero.
Value max_roi_pool(Call& call) {
    const Value regions = call.input_of_rank(1, 2);
    const Extents bins = call.integers("pooled_shape");
    require(bins.size() == 2, "'pooled_shape' must have two entries");
    const Value boxes = slice(regions, 1, 1, regions.dim(1) - 1);
    Value y = gather(call.input_of_rank(0, 4), cast(element_at(regions, 1, 0), DType::I64), 0);
    // Each iteration pools the last axis, and then swaps it with the other.
    for (const int axis : {1, 0}) {
        const Value members = unsqueeze(bin_members(spans_of(call, boxes, axis, bins[axis])), {1, 2});
        const Value maxima = reduce_max(where(members, unsqueeze(y, {3}), -HUGE_VAL), {4});
        y = matrix_transpose(squeeze(where(reduce_max(members, {4}), maxima, 0), {4}));
    }
    return y;
}

}  // namespace

OperatorTable region_operators() { return {{"RoiAlign", roi_align}, {"MaxRoiPool", max_roi_pool}}; }

}  // namespace ortrain
