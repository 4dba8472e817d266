#include <algorithm>
#include <optional>

#include "kernels/reference/loops.h"

// Convolutions and pools. Every pass computes one element of its output at a time, so the gradients look for
// the windows that cover an element, and nothing is summed in the operands' own precision.
namespace ortrain::reference {
namespace {

constexpr int batch_axis = 0;
constexpr int channel_axis = 1;
constexpr int spatial_axes = 2;  // the first of them

/// Moves `in_x` to where a tap of the window at `in_y` falls. False if that is padding.
bool find_source(const Window& window, Index tap, Index in_y, const View& x, Extents& in_x) {
    for (int i = 0; i < window.rank(); ++i) {
        const int axis = spatial_axes + i;
        in_x[axis] = in_y[axis] * window.strides[i] + tap[i] * window.dilations[i] - window.pads_before[i];
        if (in_x[axis] < 0 || in_x[axis] >= x.shape[axis]) return false;
    }
    return true;
}

/// Moves `in_y` to the window that has a tap on `in_x`. False if there is none.
bool find_target(const Window& window, Index tap, Index in_x, const View& y, Extents& in_y) {
    for (int i = 0; i < window.rank(); ++i) {
        const int axis = spatial_axes + i;
        const int64_t start = in_x[axis] + window.pads_before[i] - tap[i] * window.dilations[i];
        in_y[axis] = start / window.strides[i];
        if (start < 0 || start % window.strides[i] != 0 || in_y[axis] >= y.shape[axis]) return false;
    }
    return true;
}

/// Visits (tap, index into x) for the elements under the window at `in_y`.
template <class Visit>
void for_each_source(const Window& window, const Extents& in_y, const View& x, const Visit& visit) {
    Extents in_x = in_y;
    for_each_index(window.size, [&](Index tap) {
        if (find_source(window, tap, in_y, x, in_x)) visit(tap, in_x);
    });
}

/// Visits (tap, index into y) for the windows that cover `in_x`.
template <class Visit>
void for_each_target(const Window& window, const Extents& in_x, const View& y, const Visit& visit) {
    Extents in_y = in_x;
    for_each_index(window.size, [&](Index tap) {
        if (find_target(window, tap, in_x, y, in_y)) visit(tap, in_y);
    });
}

/// Along the output channels for axis 0, and along the input channels for axis 1.
Line weights_from(const Input& weights, int64_t out_channel, int64_t in_channel, Index tap, int axis) {
    std::array<int64_t, 5> index{out_channel, in_channel};
    std::ranges::copy(tap, index.begin() + spatial_axes);
    return {weights, Index(index).first(weights.view.rank()), axis};
}

void convolve(const kernel::Conv& conv, const Input& x, const Input& weights, const Output& y) {
    const int64_t group_outputs = weights.view.shape[0] / conv.groups;
    const int64_t group_inputs = weights.view.shape[1];
    tabulate(y, [&](const Extents& in_y) {
        const int64_t out = in_y[channel_axis];
        Scalar sum;
        for_each_source(conv.window, in_y, x.view, [&](Index tap, Extents& in_x) {
            in_x[channel_axis] = out / group_outputs * group_inputs;
            sum = add_products(sum, {x, in_x, channel_axis}, weights_from(weights, out, 0, tap, 1),
                               group_inputs);
        });
        return sum;
    });
}

void input_gradient(const kernel::Conv& conv, const Input& dy, const Input& weights, const Output& dx) {
    const int64_t group_outputs = weights.view.shape[0] / conv.groups;
    const int64_t group_inputs = weights.view.shape[1];
    tabulate(dx, [&](const Extents& in_x) {
        const int64_t first = in_x[channel_axis] / group_inputs * group_outputs;
        Scalar sum;
        for_each_target(conv.window, in_x, dy.view, [&](Index tap, Extents& in_y) {
            in_y[channel_axis] = first;
            const Line taps = weights_from(weights, first, in_x[channel_axis] % group_inputs, tap, 0);
            sum = add_products(sum, {dy, in_y, channel_axis}, taps, group_outputs);
        });
        return sum;
    });
}

void weight_gradient(const kernel::Conv& conv, const Input& x, const Input& dy, const Output& dweights) {
    const int64_t group_outputs = dweights.view.shape[0] / conv.groups;
    const int64_t group_inputs = dweights.view.shape[1];
    Extents positions = dy.view.shape;
    positions[channel_axis] = 1;
    tabulate(dweights, [&](const Extents& in_weights) {
        const int64_t out = in_weights[0];
        const Index tap = Index(in_weights).subspan(spatial_axes);
        Extents in_x(x.view.rank());
        in_x[channel_axis] = out / group_outputs * group_inputs + in_weights[1];
        Extents in_y;
        Scalar sum;
        for_each_index(positions, [&](const Extents& position) {
            in_y = position;
            in_y[channel_axis] = out;
            in_x[batch_axis] = in_y[batch_axis];
            if (find_source(conv.window, tap, in_y, x.view, in_x)) sum = sum + x.at(in_x) * dy.at(in_y);
        });
        return sum;
    });
}

/// Where the maximum of the window at `in_y` lies, unless the window holds nothing but padding.
std::optional<Extents> find_maximum(const Window& window, const Input& x, const Extents& in_y) {
    std::optional<Extents> best;
    for_each_source(window, in_y, x.view, [&](Index, const Extents& in_x) {
        if (!best || ranks_above(x.view.dtype, x.at(in_x), x.at(*best))) best = in_x;
    });
    return best;
}

void maximum(const Window& window, const Input& x, const Output& y) {
    tabulate(y, [&](const Extents& in_y) {
        const auto best = find_maximum(window, x, in_y);
        return best ? x.at(*best) : identity(Combine::Max, x.view.dtype);
    });
}

void maximum_index(const Window& window, const Input& x, const Output& indices) {
    const Extents strides = row_major_strides(x.view.shape);
    tabulate(indices, [&](const Extents& in_y) -> Scalar {
        const auto best = find_maximum(window, x, in_y);
        if (!best) return {.integer = -1};
        return {.integer = std::inner_product(best->begin(), best->end(), strides.begin(), int64_t{})};
    });
}

void maximum_gradient(const Window& window, const Input& x, const Input& dy, const Output& dx) {
    tabulate(dx, [&](const Extents& in_x) {
        Scalar sum;
        for_each_target(window, in_x, dy.view, [&](Index, const Extents& in_y) {
            if (find_maximum(window, x, in_y) == in_x) sum = sum + dy.at(in_y);
        });
        return sum;
    });
}

Scalar per_tap(const Window& window, Scalar sum) {
    const int64_t taps = element_count(window.size);
    return {sum.number / static_cast<double>(taps), sum.integer / taps};
}

void average(const Window& window, const Input& x, const Output& y) {
    tabulate(y, [&](const Extents& in_y) {
        Scalar sum;
        for_each_source(window, in_y, x.view, [&](Index, Index in_x) { sum = sum + x.at(in_x); });
        return per_tap(window, sum);
    });
}

void average_gradient(const Window& window, const Input& dy, const Output& dx) {
    tabulate(dx, [&](const Extents& in_x) {
        Scalar sum;
        for_each_target(window, in_x, dy.view, [&](Index, Index in_y) { sum = sum + dy.at(in_y); });
        return per_tap(window, sum);
    });
}

}  // namespace

void run(const kernel::Conv& conv, const Call& call) {
    using enum kernel::Conv::Pass;
    switch (conv.pass) {
        case Forward: convolve(conv, call.input(0), call.input(1), call.output()); break;
        case InputGradient: input_gradient(conv, call.input(0), call.input(1), call.output()); break;
        case WeightGradient: weight_gradient(conv, call.input(0), call.input(1), call.output()); break;
    }
}

void run(const kernel::Pool& pool, const Call& call) {
    using enum kernel::Pool::Pass;
    switch (pool.pass) {
        case Max: maximum(pool.window, call.input(0), call.output()); break;
        case MaxIndex: maximum_index(pool.window, call.input(0), call.output()); break;
        case MaxGradient: maximum_gradient(pool.window, call.input(0), call.input(1), call.output()); break;
        case Average: average(pool.window, call.input(0), call.output()); break;
        case AverageGradient: average_gradient(pool.window, call.input(0), call.output()); break;
    }
}

}  // namespace ortrain::reference
