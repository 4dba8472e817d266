#include "transform/moments.h"

#include <cmath>
#include <numbers>

#include "ops/ops.h"

// With r the root of the second moment, the codes stand for r / scale and for mean / r, each by its square
// root, which gives small values finer steps. The second ratio is the size of Adam's step, so no rounding can
// make a step large.
namespace ortrain {
namespace {

constexpr double top_root = 255;
constexpr double top_ratio = 127;

/// Zero where no size fits.
int64_t block_size(int64_t elements) {
    for (int64_t size = 256; size >= 32; size -= size > 64 && size % 16 == 0 ? 16 : 1) {
        if (elements % size == 0) return size;
    }
    return 0;
}

/// The most that mean / r can be, by Cauchy-Schwarz. With the usual betas it is 7.3.
double largest_ratio(double beta1, double beta2) {
    constexpr double limit = 8;
    if (beta1 * beta1 >= beta2) return limit;
    return std::min((1 - beta1) / std::sqrt((1 - beta2) * (1 - beta1 * beta1 / beta2)), limit);
}

/// A step moves r by far less than a code, so rounding to the nearest would freeze it. Rounding down after
/// adding this, which spreads evenly over [0, 1) from step to step, is right on average.
Value dither(Value step) {
    const OriginScope origin(step.graph(), {"optimizer", Phase::Update});
    const Value turns = step * std::numbers::phi;
    return cast(turns - floor(turns), DType::F32);
}

}  // namespace

bool suits_8_bits(Value weights) {
    constexpr int64_t most_in_float32 = 4096;
    const int64_t elements = product(weights.shape()).constant();
    return weights.dtype() == DType::F32 && elements > most_in_float32 && block_size(elements) > 0;
}

AdamMoments moments_in_8_bits(const std::string& weight, Value gradient, std::pair<double, double> betas,
                              Value step, Value applies, std::vector<Computation::Update>& updates) {
    const auto [beta1, beta2] = betas;
    const int64_t elements = product(gradient.shape()).constant();
    const Value g = reshape(gradient, {elements / block_size(elements), block_size(elements)});
    const auto kept = [&](std::string_view role, const Type& type) {
        return state(g.graph(), fmt::format("{}.{}", weight, role), type);
    };
    const auto update = [&](Value before, Value after) {
        const Value chosen = applies ? where(applies, after, cast(before, DType::F32)) : after;
        updates.push_back({before, cast(chosen, before.dtype())});
    };
    const Value scale = kept("scale_8bit", {DType::F32, {g.dim(0), 1}});
    const Value root_codes = kept("root_8bit", {DType::U8, g.shape()});
    const Value ratio_codes = kept("ratio_8bit", {DType::I8, g.shape()});
    const double unit = largest_ratio(beta1, beta2) / (top_ratio * top_ratio);

    const Value old_root = square(cast(root_codes, DType::F32)) * (scale * (1 / (top_root * top_root)));
    const Value old_ratio = cast(ratio_codes, DType::F32) * abs(cast(ratio_codes, DType::F32));
    const Value mean = beta1 * unit * old_ratio * old_root + (1 - beta1) * g;
    const Value root = sqrt(beta2 * square(old_root) + (1 - beta2) * square(g));

    // No r of the block can pass this, and finding it takes only the gradient.
    const Value bound = sqrt(beta2 * square(scale) + (1 - beta2) * reduce_max(square(g), {1}));
    const Value root_code = sqrt(root * where(bound > 0, top_root * top_root / bound, 0));
    const Value size = min(sqrt(abs(mean) / (unit * root + 1e-30)), top_ratio);
    update(scale, bound);
    update(root_codes, min(max(floor(root_code + dither(step)), 1), top_root));
    update(ratio_codes, min(floor(where(mean < 0, -size, size) + dither(step)), top_ratio));
    return {reshape(mean, gradient.shape()), reshape(root, gradient.shape())};
}

}  // namespace ortrain
