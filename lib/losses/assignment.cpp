#include "losses/assignment.h"

#include <numbers>

#include "ops/ops.h"

namespace ortrain {
namespace {

// Of [batch, objects, anchors].
constexpr int object_axis = 1;
constexpr int anchor_axis = 2;

Value by_object(Value x) { return unsqueeze(x, {anchor_axis}); }
Value by_anchor(Value x) { return unsqueeze(x, {object_axis}); }

/// An object so small that it could lie between the anchors counts as two strides wide.
Value lies_between(Value at, Value low, Value high, Value finest_stride) {
    const Value extent = high - low;
    const Value reach = where(extent < finest_stride, finest_stride, extent / 2);
    return abs(at - (low + high) / 2) < reach;
}

Value among_the_best(Value alignment) {
    constexpr int64_t chosen = 10;
    const Value best =
        top_k_indices(alignment, anchor_axis, min(Dim(chosen), alignment.dim(anchor_axis)), true);
    const Value least = reduce_min(gather_elements(alignment, best, anchor_axis), {anchor_axis});
    return (alignment >= least) & (alignment > 0);
}

}  // namespace

Value complete_iou(const Corners& a, const Corners& b) {
    constexpr double epsilon = 1e-7;
    const auto area = [](const Corners& box) { return (box.right - box.left) * (box.bottom - box.top); };
    const auto angle = [](const Corners& box) {
        return pointwise(ScalarOp::Atan, {(box.right - box.left) / (box.bottom - box.top + epsilon)});
    };
    const Value shared =
        relu(min(a.right, b.right) - max(a.left, b.left)) * relu(min(a.bottom, b.bottom) - max(a.top, b.top));
    const Value iou = shared / (area(a) + area(b) - shared + epsilon);
    const Value distance =
        (square(a.left + a.right - b.left - b.right) + square(a.top + a.bottom - b.top - b.bottom)) / 4;
    const Value diagonal = square(max(a.right, b.right) - min(a.left, b.left)) +
                           square(max(a.bottom, b.bottom) - min(a.top, b.top));
    const Value unlikeness = 4 / (std::numbers::pi * std::numbers::pi) * square(angle(a) - angle(b));
    const Value trade_off = stop_gradient(unlikeness / (unlikeness + relu(1 - iou) + epsilon));
    return iou - distance / (diagonal + epsilon) - trade_off * unlikeness;
}

Value one_hot_rows(Value classes, const Dim& count) {
    const Value numbers = cast(iota(classes.graph(), count), classes.dtype());
    return cast(equal(unsqueeze(classes, {classes.rank()}), numbers), classes.dtype());
}

Assignment assign(const Objects& objects, const Anchors& anchors, Value class_logits,
                  const Corners& predicted) {
    const Corners boxes = objects.boxes.map(by_object);
    const Value finest = by_anchor(reduce_min(anchors.stride, {1}));
    const Value is_candidate = by_object(objects.classes >= 0) &
                               lies_between(by_anchor(anchors.x), boxes.left, boxes.right, finest) &
                               lies_between(by_anchor(anchors.y), boxes.top, boxes.bottom, finest);
    const Value own_logits = matmul(one_hot_rows(objects.classes, class_logits.dim(2)),
                                    matrix_transpose(stop_gradient(class_logits)));

    // Without these floors, a model that finds nothing at all would get no anchors, and so no loss.
    const Value overlap =
        where(is_candidate, max(complete_iou(boxes, predicted.map(stop_gradient).map(by_anchor)), 1e-3), 0);
    const Value probability = sigmoid(max(own_logits, -30));
    const Value alignment = sqrt(probability) * square(overlap * square(overlap));

    // An anchor that several objects choose goes to the first of those that it overlaps most.
    const Value claim = where(among_the_best(alignment), overlap, 0);
    const Value places = cast(positions(claim.graph(), claim.shape(), object_axis), claim.dtype());
    const Value owner = reduce_min(
        where(claim >= reduce_max(claim, {object_axis}), places, reduce_max(places, {object_axis})),
        {object_axis});
    const Value is_owned = equal(places, owner) & (claim > 0);

    // An object's best anchor is to be as sure as its best box is good.
    const Value owned_alignment = where(is_owned, alignment, 0);
    const Value scale = reduce_max(where(is_owned, overlap, 0), {anchor_axis}) /
                        max(reduce_max(owned_alignment, {anchor_axis}), 1e-30);
    const Value quality = squeeze(reduce_sum(owned_alignment * scale, {object_axis}), {object_axis});

    const Value index = cast(squeeze(owner, {object_axis}), DType::I64);
    const auto of_owner = [&](Value x) { return gather_elements(x, index, 1); };
    return {{of_owner(objects.classes), objects.boxes.map(of_owner)}, quality};
}

}  // namespace ortrain
