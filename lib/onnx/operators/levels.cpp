#include "onnx/operators/levels.h"

#include <cmath>

#include "ops/ops.h"

namespace ortrain {
namespace {

/// No quantizer puts more nodes than this between two layers.
constexpr int longest_detour = 64;

/// Zero, with the gradient of `x`.
Value slope_of(Value x) { return x - stop_gradient(x); }

/// Whether the floats are those of to_levels() or to_accumulator(), which equal their integers.
bool are_levels(Value floats) {
    if (!is_pointwise(floats, ScalarOp::Add)) return false;
    Value slope = floats.node().input(1);
    if (is_pointwise(slope, ScalarOp::Where)) slope = slope.node().input(1);
    return is_pointwise(slope, ScalarOp::Sub) && made_by<op::StopGradient>(slope.node().input(1));
}

/// The floats that some integers were cast from, moved about as those have been since.
Value floats_behind(Value integers, bool only_levels, int steps_left = longest_detour) {
    const Node& node = integers.node();
    if (is_pointwise(integers, ScalarOp::Cast)) {
        const Value source = node.input();
        return is_float(source.dtype()) && (!only_levels || are_levels(source)) ? source : Value();
    }
    const bool adds_bias = is_pointwise(integers, ScalarOp::Add) && integers.dtype() == DType::I32;
    const bool moves = node.as<op::Reshape>() || node.as<op::Transpose>() || node.as<op::Expand>() ||
                       node.as<op::Slice>() || node.as<op::Pad>() || node.as<op::Gather>() ||
                       node.as<op::MaxPool>();
    if ((!moves && !adds_bias) || steps_left == 0) return {};
    Values inputs = node.inputs;
    inputs[0] = floats_behind(inputs[0], only_levels, steps_left - 1);
    if (!inputs[0]) return {};
    if (adds_bias) inputs[1] = cast(inputs[1], inputs[0].dtype());
    return integers.graph().add(node.op, inputs);
}

}  // namespace

Value to_levels(Value steps, Value zero, const Levels& levels) {
    const double lowest = is_unsigned(levels.dtype) ? 0 : -std::exp2(levels.bits - 1);
    const Value level = zero ? round(steps) + zero : round(steps);
    const Value held = clip(level, lowest, lowest + std::exp2(levels.bits) - 1);
    return cast(held + where(equal(held, level), slope_of(steps), 0), levels.dtype);
}

Value to_accumulator(Value sums) { return cast(round(sums) + slope_of(sums), DType::I32); }

Value from_levels(Value integers, DType dtype) {
    const Value levels = floats_behind(integers, true);
    return cast(levels ? levels : integers, dtype);
}

Value straight_through(Value integers, DType dtype) {
    if (const Value levels = floats_behind(integers, true)) return cast(levels, dtype);
    const Value source = floats_behind(integers, false);
    return source ? cast(integers, dtype) + cast(slope_of(source), dtype) : cast(integers, dtype);
}

DynamicLevels::DynamicLevels(Value x) {
    constexpr double highest = 255;
    const Axes all = axis_range(0, x.rank());
    const Value low = min(reshape(reduce_min(stop_gradient(x), all), {}), 0);
    const Value high = max(reshape(reduce_max(stop_gradient(x), all), {}), 0);
    scale = where(equal(low, high), 1, (high - low) / highest);
    const Value zero = round(clip(-low / scale, 0, highest));
    codes = to_levels(x / scale, zero, {DType::U8, 8});
    zero_point = cast(zero, DType::U8);
}

Value DynamicLevels::dequantized() const {
    return (from_levels(codes, scale.dtype()) - cast(zero_point, scale.dtype())) * scale;
}

}  // namespace ortrain
