// Resize and Upsample, one axis at a time. Positions are worked out in float64, and fold into constants.

#include <algorithm>
#include <cmath>
#include <utility>

#include "onnx/operators/formulas.h"
#include "onnx/operators/interpolation.h"
#include "onnx/operators/table.h"
#include "ops/ops.h"

namespace ortrain {
namespace {

/// What happens to one axis.
struct Stretch {
    int axis = 0;
    Dim from;
    Dim to;
    Fraction scale;
    Value crop;  ///< its start and end as shares of the axis, for "tf_crop_and_resize"
};

/// The attributes. The defaults are what held before opset 11.
struct Method {
    bool nearest = true;
    Filter filter;
    std::string_view coordinates = "asymmetric";
    std::string_view rounding;  ///< empty: down when enlarging, and up when shrinking
    bool antialias = false;
    bool exclude_outside = false;
    double extrapolation = 0;
};

Method method_of(Call& call) {
    const std::string_view mode = call.choice("mode", {"nearest", "linear", "bilinear", "cubic"});
    Method method{.nearest = mode == "nearest"};
    const double cubic = call.number("cubic_coeff_a", -0.75);
    if (mode == "cubic") method.filter.cubic = cubic;
    if (call.opset() < 11) return method;
    method.coordinates =
        call.choice("coordinate_transformation_mode",
                    {"half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners",
                     "asymmetric", "tf_half_pixel_for_nn", "tf_crop_and_resize"});
    method.rounding =
        call.choice("nearest_mode", {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"});
    method.antialias = call.flag("antialias");
    method.exclude_outside = call.flag("exclude_outside");
    method.extrapolation = call.number("extrapolation_value", 0);
    return method;
}

/// The simplest fraction that a float32 stands for, by continued fractions: 7/10 for 0.699999988.
Fraction simplest_fraction(double scale) {
    require(scale > 0x1p-31 && scale < 0x1p31, "cannot scale by {}", scale);
    std::pair<double, double> before{0, 1};
    std::pair<double, double> last{1, 0};
    for (double rest = scale;; rest = 1 / (rest - std::floor(rest))) {
        const double whole = std::floor(rest);
        before =
            std::exchange(last, {whole * last.first + before.first, whole * last.second + before.second});
        if (static_cast<float>(last.first / last.second) == static_cast<float>(scale)) {
            return {static_cast<int64_t>(last.first), static_cast<int64_t>(last.second)};
        }
    }
}

/// A known size is multiplied in float32, as onnxruntime does.
Dim scaled_size(const Dim& size, const Fraction& scale) {
    if (!is_concrete({size, scale.numerator, scale.denominator})) {
        return floor_div(size * scale.numerator, scale.denominator);
    }
    const auto factor = static_cast<float>(static_cast<double>(scale.numerator.constant()) /
                                           static_cast<double>(scale.denominator.constant()));
    return static_cast<int64_t>(factor * static_cast<float>(size.constant()));
}

std::vector<Fraction> scales_of(Call& call, int index) {
    const bool is_attribute = call.opset() < 9;
    if (!is_attribute && !as_tensor(call.input(index), call.options().evaluate)) {
        return call.input_fractions(index);
    }
    std::vector<Fraction> scales;
    for (const double scale : is_attribute ? call.numbers("scales") : call.input_numbers(index)) {
        scales.push_back(simplest_fraction(scale));
    }
    return scales;
}

/// The smallest or the largest of the scales, for all axes alike.
void keep_aspect_ratio(std::vector<Stretch>& stretches, bool smallest) {
    Fraction common = stretches.front().scale;
    for (const auto& [axis, from, to, scale, crop] : stretches) {
        const Dim left = scale.numerator * common.denominator;
        const Dim right = common.numerator * scale.denominator;
        const Dim wins = smallest ? is_less(left, right) : is_less(right, left);
        common = {common.numerator + wins * (scale.numerator - common.numerator),
                  common.denominator + wins * (scale.denominator - common.denominator)};
    }
    for (Stretch& stretch : stretches) {
        stretch.scale = common;
        stretch.to =
            floor_div(stretch.from * common.numerator * 2 + common.denominator, common.denominator * 2);
    }
}

std::vector<Stretch> stretches_of(Call& call) {
    const Value x = call.input();
    const Axes axes = call.has("axes") ? to_axes(call.integers("axes"), x.rank()) : axis_range(0, x.rank());
    const std::string_view policy =
        call.choice("keep_aspect_ratio_policy", {"stretch", "not_larger", "not_smaller"});
    const auto is_given = [&](int index) {
        return call.has_input(index) && product(call.input(index).shape()) != 0;
    };
    const bool by_sizes = call.opset() >= 11 && is_given(3);
    require(call.opset() < 11 || by_sizes != is_given(2), "it needs either scales or sizes");
    const Shape sizes = by_sizes ? call.input_dims(3) : Shape();
    const auto scales = by_sizes ? std::vector<Fraction>() : scales_of(call, call.opset() < 11 ? 1 : 2);
    require(sizes.size() + scales.size() == axes.size(), "it needs a scale or a size for each of {} axes",
            axes.size());
    std::vector<Stretch> stretches;
    for (size_t i = 0; i < axes.size(); ++i) {
        const Dim& from = x.dim(axes[i]);
        const Dim to = by_sizes ? sizes[i] : scaled_size(from, scales[i]);
        require(from == to || (from != 0 && to.upper_bound() > 0), "cannot resize axis {} from {} to {}",
                axes[i], from, to);
        stretches.push_back({axes[i], from, to, by_sizes ? Fraction{to, from} : scales[i]});
    }
    if (by_sizes && policy != "stretch") keep_aspect_ratio(stretches, policy == "not_larger");
    return stretches;
}

/// Leaves out a crop that is known to take the whole axis.
void add_crops(Call& call, std::vector<Stretch>& stretches) {
    const int64_t count = std::ssize(stretches);
    const Value bounds = reshape(cast(call.input(1), DType::F64), {2, count});
    const auto known = as_tensor(bounds, call.options().evaluate);
    for (int64_t i = 0; i < count; ++i) {
        if (known && known->number(i) == 0 && known->number(count + i) == 1) continue;
        stretches[i].crop = element_at(bounds, 1, i);
    }
}

/// Where in the input each element of the result lies.
Value source_positions(Graph& graph, const Stretch& stretch, std::string_view coordinates) {
    const auto real = [&](const Dim& dim) { return dim_value(graph, dim, DType::F64); };
    const auto unscaled = [&](Value length) {
        return length * real(stretch.scale.denominator) / real(stretch.scale.numerator);
    };
    const Value i = cast(iota(graph, stretch.to), DType::F64);
    const Value is_single = equal(real(stretch.to), 1);
    const Value last = real(stretch.from - 1);
    const Value aligned = i * last / real(max(stretch.to - 1, 1));
    if (coordinates == "asymmetric") return unscaled(i);
    if (coordinates == "align_corners") return aligned;
    if (coordinates == "tf_half_pixel_for_nn") return unscaled(i + 0.5);
    if (coordinates == "tf_crop_and_resize") {
        const Value across = where(is_single, last / 2, aligned);
        if (!stretch.crop) return across;
        const Value start = element_at(stretch.crop, 0, 0);
        return start * last + (element_at(stretch.crop, 0, 1) - start) * across;
    }
    const Value centred = unscaled(i + 0.5) - 0.5;
    if (coordinates == "pytorch_half_pixel") return where(is_single, 0, centred);
    if (coordinates == "half_pixel") return centred;
    return centred + (real(stretch.from) - unscaled(real(stretch.to))) / 2;
}

Value rounded(Value positions, const Stretch& stretch, std::string_view rounding) {
    if (rounding == "round_prefer_floor") return ceil(positions - 0.5);
    if (rounding == "round_prefer_ceil") return floor(positions + 0.5);
    if (!rounding.empty()) return rounding == "floor" ? floor(positions) : ceil(positions);
    const Dim shrinks = is_less(stretch.scale.numerator, stretch.scale.denominator);
    return where(dim_value(positions.graph(), shrinks, DType::Bool), ceil(positions), floor(positions));
}

/// How often each element appears in a row, where the resize comes to that: a view, with a sum for a
/// gradient.
std::optional<Dim> repeats_of(const Stretch& stretch, const Method& method) {
    const bool rounds = method.rounding.starts_with("round");
    const bool floors = method.rounding.empty() || method.rounding == "floor";
    const bool repeats =
        method.coordinates == "asymmetric" ? floors : method.coordinates.ends_with("half_pixel") && rounds;
    Dim times = floor_div(stretch.scale.numerator, stretch.scale.denominator);
    const bool is_whole = times * stretch.scale.denominator == stretch.scale.numerator;
    if (method.nearest && repeats && is_whole && times * stretch.from == stretch.to) return times;
    return {};
}

/// A few taps are added one by one, which fuses with what reads the sum. A reduction would not.
Value sum_taps(Value x, const Taps& taps, int axis) {
    constexpr int64_t most_unrolled = 8;
    const Value weights = unsqueeze(cast(taps.weights, x.dtype()), axis_range(2, x.rank() + 1 - axis));
    const Dim& count = weights.dim(0);
    if (!count.is_constant() || count.constant() > most_unrolled)
        return squeeze(reduce_sum(gather(x, taps.indices, axis) * weights, {axis}), {axis});
    const auto term = [&](int64_t tap) {
        return gather(x, element_at(taps.indices, 0, tap), axis) * element_at(weights, 0, tap);
    };
    Value sum = term(0);
    for (int64_t tap = 1; tap < count.constant(); ++tap) sum = sum + term(tap);
    return sum;
}

Value blend(Value x, Value positions, const Stretch& stretch, const Method& method) {
    Filter filter = method.filter;
    if (method.antialias) {
        filter.widening_top = max(stretch.scale.denominator, stretch.scale.numerator);
        filter.widening_bottom = stretch.scale.numerator;
    }
    Taps taps = taps_around(positions, filter);
    taps = method.exclude_outside ? taps.within(stretch.from) : taps.clamped(stretch.from);
    if (method.antialias || method.exclude_outside) {
        const Value total = reduce_sum(taps.weights, {0});
        taps.weights = taps.weights / where(equal(total, 0), 1, total);
    }
    return sum_taps(x, taps, stretch.axis);
}

Value resize_axis(Value x, const Stretch& stretch, const Method& method) {
    const int axis = stretch.axis;
    if (const auto times = repeats_of(stretch, method)) return repeat_each(x, axis, *times);
    const Value positions = source_positions(x.graph(), stretch, method.coordinates);
    const auto nearest = [&] {
        const Taps taps = taps_at(rounded(positions, stretch, method.rounding)).clamped(stretch.from);
        return gather(x, flatten(taps.indices), axis);
    };
    const Value y = method.nearest ? nearest() : blend(x, positions, stretch, method);
    if (!stretch.crop) return y;
    const Value outside = (positions < 0) | (positions > dim_value(x.graph(), stretch.from - 1, DType::F64));
    return where(unsqueeze(outside, axis_range(1, x.rank() - axis)), method.extrapolation, y);
}

/// A Gather moves all that follows its axis as one line, and long lines are fast. So the channels go last, as
/// convolutions have them anyway, and the innermost axis takes its turn while the image is smallest.
Value resize_axes(Value x, std::vector<Stretch> stretches, const Method& method) {
    const auto is_resized = [&](int axis) { return std::ranges::count(stretches, axis, &Stretch::axis) > 0; };
    if (is_resized(x.rank() - 1) && x.rank() > 2 && !is_resized(1)) {
        for (Stretch& stretch : stretches) stretch.axis -= stretch.axis > 1 ? 1 : 0;
        return move_axis(resize_axes(move_axis(x, 1, -1), std::move(stretches), method), -1, 1);
    }
    std::ranges::sort(stretches, {}, [](const Stretch& stretch) {
        const bool shrinks = is_less(stretch.scale.numerator, stretch.scale.denominator) == 1;
        return shrinks ? std::pair(0, stretch.axis) : std::pair(1, -stretch.axis);
    });
    for (const Stretch& stretch : stretches) x = resize_axis(x, stretch, method);
    return x;
}

/// Whether it is linear and spaces the pixels evenly, with a whole and even number for each of the image's.
bool is_even_enlargement(Value x, const std::vector<Stretch>& stretches, const Method& method) {
    constexpr int64_t largest_factor = 32;
    const auto is_even = [&](const Stretch& stretch) {
        const auto& [top, bottom] = stretch.scale;
        if (stretch.axis < 2 || !is_concrete({stretch.from, stretch.to, top, bottom})) return false;
        const int64_t factor = top.constant() / bottom.constant();
        return top == bottom * factor && stretch.to == stretch.from * factor && factor % 2 == 0 &&
               factor <= largest_factor;
    };
    const bool is_centred = method.coordinates == "half_pixel" || method.coordinates == "pytorch_half_pixel";
    return !method.nearest && !method.filter.cubic && is_centred && x.rank() <= 5 && !stretches.empty() &&
           x.dim(1).is_constant() && x.dim(1) != 0 && std::ranges::all_of(stretches, is_even);
}

/// A depthwise transposed convolution with a tent for a window makes the result in one pass, and its gradient
/// in another. At the borders a neighbour is missing, and the other's weight is scaled up to 1.
Value enlarge_evenly(Value x, const std::vector<Stretch>& stretches) {
    Graph& graph = x.graph();
    const int axes = x.rank() - 2;
    Window window{{}, Extents(axes, 1), Extents(axes, 1), Extents(axes, 0), Extents(axes, 0)};
    Shape spatial(x.shape().begin() + 2, x.shape().end());
    Value tent = full(graph, {DType::F64, Shape(x.rank(), 1)}, 1);
    Value at_borders = cast(tent, x.dtype());
    for (const auto& [axis, from, to, scale, crop] : stretches) {
        const int64_t factor = to.constant() / from.constant();
        window.strides[axis - 2] = factor;
        window.pads_before[axis - 2] = window.pads_after[axis - 2] = factor / 2;
        spatial[axis - 2] = to;
        // From the nearer end of an axis, in the image's pixels.
        const auto inset = [&](int64_t count) {
            const Value centres =
                unsqueeze(cast(iota(graph, count), DType::F64) + 0.5, axis_range(1, x.rank() - axis));
            return min(centres, static_cast<double>(count) - centres) / static_cast<double>(factor);
        };
        tent = tent * inset(2 * factor);
        at_borders = at_borders * cast(1 / min(inset(to.constant()) + 0.5, 1), x.dtype());
    }
    Shape filters = tent.shape();
    filters[0] = x.dim(1);
    const Value weights = expand(cast(tent, x.dtype()), filters);
    return conv_grad_input(x, weights, window, x.dim(1).constant(), spatial) * at_borders;
}

Value resize(Call& call) {
    const Method method = method_of(call);
    std::vector<Stretch> stretches = stretches_of(call);
    if (method.coordinates == "tf_crop_and_resize") add_crops(call, stretches);
    const DType dtype = call.input().dtype();
    const bool blends_integers = !method.nearest && !is_float(dtype);
    std::erase_if(stretches, [](const Stretch& stretch) {
        return stretch.scale.numerator == stretch.scale.denominator && !stretch.crop;
    });
    if (dtype == DType::F32 && is_even_enlargement(call.input(), stretches, method))
        return enlarge_evenly(call.input(), stretches);
    if (!blends_integers) return resize_axes(call.input(), stretches, method);
    const Value y = resize_axes(cast(call.input(), DType::F64), stretches, method);
    const auto bound = [&](Combine combine) {
        return cast(identity_of(call.graph(), combine, dtype), DType::F64);
    };
    return cast(clip(round(y), bound(Combine::Max), bound(Combine::Min)), dtype);
}

}  // namespace

OperatorTable resize_operators() { return {{"Resize", resize}, {"Upsample", resize}}; }

}  // namespace ortrain
