// The norms. fp16 and bf16 inputs are normalised in float32.

#include <algorithm>

#include "onnx/operators/formulas.h"
#include "onnx/operators/table.h"
#include "ops/ops.h"

namespace ortrain {
namespace {

double epsilon_of(Call& call) { return call.number("epsilon", 1e-5); }

bool uses_batch_statistics(Call& call) {
    const auto is_named = [](const std::string& name) { return !name.empty(); };
    const bool as_exported = call.opset() >= 14 ? call.flag("training_mode")
                                                : std::ranges::count_if(call.node().outputs, is_named) > 1;
    const ImportOptions::Mode mode = call.options().batch_norm;
    return mode == ImportOptions::Mode::AsExported ? as_exported : mode == ImportOptions::Mode::Training;
}

/// The node's outputs follow ONNX, whose running variance is biased. The stored statistics follow PyTorch.
Values track_statistics(Call& call, Value x, const Axes& axes, double momentum) {
    const auto like = [](Value running, Value batch) {
        return cast(reshape(batch, running.shape()), running.dtype());
    };
    const auto blend = [&](Value running, Value batch) {
        return momentum * running + (1 - momentum) * like(running, batch);
    };
    Dim count = 1;
    for (const int axis : axes) count = count * x.dim(axis);
    const auto [mean, biased] = moments(x, axes);
    const Value correction =
        dim_value(x.graph(), count, x.dtype()) / dim_value(x.graph(), max(count - 1, 1), x.dtype());
    const Value running_mean = call.input(3);
    const Value running_variance = call.input(4);
    call.surroundings().update(running_mean, [&](Value running) { return blend(running, mean); });
    call.surroundings().update(running_variance,
                               [&](Value running) { return blend(running, biased * correction); });
    return {blend(running_mean, mean), blend(running_variance, biased), like(running_mean, mean),
            like(running_variance, biased)};
}

Values batch_norm(Call& call) {
    const Value x = widened(call.input());
    const bool spatial = call.opset() >= 9 || call.flag("spatial", true);  // or statistics for each position
    const auto operand = [&](int index) {
        return cast(spatial ? per_channel(call.input(index), x) : call.input(index), x.dtype());
    };
    const Value scale = operand(1);
    const Value bias = operand(2);
    const Value mean = operand(3);
    const Value spread = operand(4);
    const double epsilon = epsilon_of(call);
    const double momentum = call.number("momentum", 0.9);
    Axes axes = axis_range(0, spatial ? x.rank() : 1);
    std::erase(axes, 1);
    // One value has no variance. PyTorch refuses it; here the running statistics serve, and stay as they are.
    const bool is_lone = std::ranges::all_of(axes, [&](int axis) { return x.dim(axis) == 1; }) &&
                         made_by<op::Parameter>(call.input(4));
    if (!uses_batch_statistics(call) || is_lone) {
        const Value factor = scale / sqrt(spread + epsilon);
        return {cast(x * factor + (bias - mean * factor), call.input().dtype()), call.input(3),
                call.input(4)};
    }
    Values outputs = track_statistics(call, x, axes, momentum);
    outputs.insert(outputs.begin(), cast(normalize(x, axes, epsilon) * scale + bias, call.input().dtype()));
    return outputs;
}

/// The axes from "axis" on.
Axes trailing_axes(Call& call) { return axis_range(call.axis(call.input().rank(), -1), call.input().rank()); }

Values layer_norm(Call& call) {
    const Value x = widened(call.input());
    const Axes axes = trailing_axes(call);
    const double epsilon = epsilon_of(call);
    const DType stashed = call.dtype("stash_type", DType::F32);
    const Value scaled = cast(normalize(x, axes, epsilon), call.input().dtype()) * call.input(1);
    const auto [mean, variance] = moments(x, axes);
    return {call.has_input(2) ? scaled + call.input(2) : scaled, cast(mean, stashed),
            cast(1 / sqrt(variance + epsilon), stashed)};
}

Value rms_norm(Call& call) {
    call.ignore("stash_type");
    const Value scale = call.input(1);
    return cast(rms_normalize(widened(call.input()), trailing_axes(call), epsilon_of(call)), scale.dtype()) *
           scale;
}

/// Over all axes but the first two.
Value normalize_instances(Call& call, Value x) {
    require(x.rank() >= 3, "the input needs a batch axis, a channel axis and one more");
    return cast(normalize(widened(x), axis_range(2, x.rank()), epsilon_of(call)), x.dtype());
}

Value scale_channels(Call& call, Value x) {
    return x * per_channel(call.input(1), x) + per_channel(call.input(2), x);
}

/// Before opset 21 the scale and the bias are for each group, and since then for each channel.
Value group_norm(Call& call) {
    call.ignore("stash_type");
    const Value x = call.input();
    const int64_t groups = call.integer("num_groups");
    require(groups > 0, "'num_groups' must be positive");
    const Dim members = floor_div(x.dim(1), groups);
    Shape grouped = x.shape();
    grouped[1] = groups;
    grouped.insert(grouped.begin() + 2, members);
    const Value normalized = normalize_instances(call, reshape(x, grouped));
    if (call.opset() < 21) return reshape(scale_channels(call, normalized), x.shape());
    return scale_channels(call, reshape(normalized, x.shape()));
}

/// Zeros stay zeros.
Value lp_normalize(Call& call) {
    const Value x = widened(call.input());
    const Axes axes{call.axis(x.rank(), -1)};
    const int64_t p = call.integer("p", 2);
    require(p == 1 || p == 2, "'p' must be 1 or 2");
    const Value norm = p == 1 ? reduce_sum(abs(x), axes) : l2_norm(x, axes);
    return cast(x / where(equal(norm, 0), 1, norm), call.input().dtype());
}

Value mean_variance_normalize(Call& call) {
    const Value x = call.input();
    constexpr double least_deviation = 1e-9;
    const Axes axes = to_axes(call.integers("axes", {0, 2, 3}), x.rank());
    if (!call.has("epsilon"))
        return cast(normalize(widened(x), axes, least_deviation * least_deviation), x.dtype());
    const auto [mean, variance] = moments(widened(x), axes);
    return cast((widened(x) - mean) / (sqrt(variance) + call.number("epsilon")), x.dtype());
}

}  // namespace

OperatorTable normalization_operators() {
    return {
        {"BatchNormalization", batch_norm},
        {"LayerNormalization", layer_norm},
        {"RMSNormalization", rms_norm},
        {"InstanceNormalization",
         [](Call& call) { return scale_channels(call, normalize_instances(call, call.input())); }},
        {"GroupNormalization", group_norm},
        {"LpNormalization", lp_normalize},
        {"MeanVarianceNormalization", mean_variance_normalize},
    };
}

}  // namespace ortrain
