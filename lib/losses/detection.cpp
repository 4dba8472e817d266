#include "losses/detection.h"

#include "ops/ops.h"

namespace ortrain {
namespace {

constexpr int side_axis = 2;
constexpr int bin_axis = 3;

Value bins_of(Value logits) { return cast(iota(logits.graph(), logits.dim(bin_axis)), logits.dtype()); }

/// Each distance is the mean of its distribution.
Corners decoded(const DenseDetections& detections) {
    const auto& [x, y, stride] = detections.anchors;
    const Value logits = detections.distance_logits;
    const Value means = reduce_sum(softmax(logits, bin_axis) * bins_of(logits), {bin_axis});
    const auto side = [&](int64_t at) {
        return squeeze(slice(means, side_axis, at, 1), {side_axis, bin_axis}) * stride;
    };
    return {x - side(0), y - side(1), x + side(2), y + side(3)};
}

/// The cross-entropy with the two bins round each distance, as a mean over the sides.
Value distribution_focal_loss(const DenseDetections& detections, const Corners& boxes) {
    const auto& [x, y, stride] = detections.anchors;
    const Value logits = detections.distance_logits;
    const Value bins = bins_of(logits);
    const Value distances =
        stack({x - boxes.left, y - boxes.top, boxes.right - x, boxes.bottom - y}, side_axis) /
        unsqueeze(stride, {side_axis});
    const Value within = min(relu(distances), reduce_max(bins, {0}) - 0.01);
    const Value shares = relu(1 - abs(unsqueeze(within, {bin_axis}) - bins));
    return squeeze(reduce_sum(shares * log_softmax(logits, bin_axis), {side_axis, bin_axis}),
                   {side_axis, bin_axis}) /
           -4;
}

}  // namespace

DetectionTerms detection_terms(const DenseDetections& detections, const Objects& objects) {
    const Value logits = detections.class_logits;
    const Corners predicted = decoded(detections);
    const Assignment assigned = assign(objects, detections.anchors, logits, predicted);
    const Value quality = assigned.quality;

    // The floor keeps the loss in bounds while nothing is found. It is each image's, so that the parts of a
    // batch add up.
    constexpr double least_quality = 1.0 / 16;
    const Value total = sum_all(max(reduce_sum(quality, {1}), least_quality));
    const auto terms = [&](Value losses) {
        return LossTerms{
            .sum = sum_all(losses), .count = dim_value(logits.graph(), logits.dim(0)), .weight = total};
    };
    const Value wanted = one_hot_rows(assigned.classes, logits.dim(2)) * unsqueeze(quality, {2});
    return {terms(softplus(logits) - wanted * logits),
            terms(quality * (1 - complete_iou(predicted, assigned.boxes))),
            terms(quality * distribution_focal_loss(detections, assigned.boxes))};
}

}  // namespace ortrain
