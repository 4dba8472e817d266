#include <algorithm>

#include "kernels/cuda/dnn_call.h"
#include "kernels/cuda/kernels.h"

// Convolutions of floats go to cuDNN, channels-last. It wants one type throughout, weights that are
// channels-last too, and the same padding on both sides, so some operands pass through temporaries.
namespace ortrain::cuda {
namespace {

using enum kernel::Conv::Pass;

constexpr int spatial_axes = 2;  // the first of them

/// The three operands, of which the pass says which is the result.
struct Problem {
    kernel::Conv conv;
    View x;
    View weights;
    View y;
};

Problem problem_of(const Recipe& recipe, const kernel::Conv& conv) {
    const View& first = recipe.inputs()[0];
    const View& second = recipe.inputs()[1];
    const View& result = recipe.outputs()[0];
    if (conv.pass == Forward) return {conv, first, second, result};
    return conv.pass == InputGradient ? Problem{conv, result, second, first}
                                      : Problem{conv, first, result, second};
}

/// Takes out of the window the padding that the library cannot add, and returns the shape of x with it. Zeros
/// after x that no window reaches may differ.
Extents move_padding(Window& window, const View& x, const View& y, Extents& before) {
    Extents shape = x.shape;
    for (int i = 0; i < window.rank(); ++i) {
        const int axis = spatial_axes + i;
        const int64_t room = x.shape[axis] + 2 * window.pads_before[i] - window.span(i);
        if (room >= 0 && room / window.strides[i] + 1 == y.shape[axis]) {
            window.pads_after[i] = window.pads_before[i];
            continue;
        }
        const int64_t common = std::min(window.pads_before[i], window.pads_after[i]);
        before[axis] = window.pads_before[i] - common;
        shape[axis] += before[axis] + window.pads_after[i] - common;
        window.pads_before[i] = window.pads_after[i] = common;
    }
    return shape;
}

/// An operand as the library takes it, and the part of that which is the caller's.
struct Fitted {
    View whole;
    View inside;
};

Fitted fit(Recipe& recipe, const View& view, DType dtype, const Extents& shape, const Extents& before) {
    const AxisOrder order = channels_last_order(view.rank());
    const bool is_aligned = view.offset * size_of(view.dtype) % Recipe::alignment == 0;
    if (view.dtype == dtype && view.shape == shape && is_aligned && is_dense(view, order))
        return {view, view};
    const View whole = recipe.temporary(dtype, shape, order);
    View inside = whole;
    for (int axis = 0; axis < view.rank(); ++axis)
        inside = sliced(inside, axis, before[axis], view.shape[axis]);
    if (view.buffer != recipe.outputs()[0].buffer) {
        if (view.shape != shape) add_zeros(recipe, whole);
        add_copy(recipe, view, inside);
    }
    return {whole, inside};
}

/// The library has no convolutions along one axis, so those get a height. It tells a layout by all the
/// strides, even those of axes with one element.
void add_operation(DnnGraph& graph, Problem problem) {
    Window& window = problem.conv.window;
    const bool lacks_height = window.rank() == 1;
    if (lacks_height) {
        window = {{1, window.size[0]},
                  {1, window.strides[0]},
                  {1, window.dilations[0]},
                  {0, window.pads_before[0]},
                  {0, window.pads_after[0]}};
    }
    const auto tensor = [&](View view) {
        if (lacks_height) view.shape.insert(view.shape.begin() + spatial_axes, 1);
        view.strides = dense_view(0, view.dtype, view.shape, channels_last_order(view.rank())).strides;
        return graph.stored(view);
    };
    const DnnGraph::Tensor x = tensor(problem.x);
    const DnnGraph::Tensor weights = tensor(problem.weights);
    graph.convolve(problem.conv, x, weights, tensor(problem.y));
}

/// The plan is made before any GPU is asked. This is enough for the fastest engines to copy both images with
/// their channels padded, and to split the sums of the weights' gradient: for a depthwise one, within each
/// image.
int64_t workspace_bytes(const Problem& problem) {
    constexpr int64_t least = int64_t{16} << 20;
    const bool is_depthwise = problem.conv.pass == WeightGradient && problem.weights.shape[1] == 1;
    const int64_t splits = 32 + (is_depthwise ? 8 * problem.x.shape[0] : 0);
    const auto padded_bytes = [](const View& view) {
        return view.size() / view.shape[1] * align_up(view.shape[1], 8) * size_of(view.dtype);
    };
    return least + padded_bytes(problem.x) + padded_bytes(problem.y) +
           splits * problem.weights.size() * size_of(wide(problem.x.dtype));
}

/// Adds the copies round the call, and the call.
std::shared_ptr<DnnCall> add_library_call(Recipe& recipe, Problem problem, DType dtype) {
    const Extents none(problem.x.rank(), 0);
    Extents before = none;
    const Extents padded = move_padding(problem.conv.window, problem.x, problem.y, before);
    const Fitted x = fit(recipe, problem.x, dtype, padded, before);
    const Fitted weights = fit(recipe, problem.weights, dtype, problem.weights.shape, none);
    const Fitted y = fit(recipe, problem.y, dtype, problem.y.shape, none);
    const kernel::Conv::Pass pass = problem.conv.pass;
    problem = {problem.conv, x.whole, weights.whole, y.whole};

    auto call = std::make_shared<DnnCall>(
        recipe.device(), [problem](DnnGraph& graph) { add_operation(graph, problem); },
        recipe.temporary(DType::U8, {workspace_bytes(problem)}));
    recipe.add([call](const Addresses& at) { call->run(at); });
    const View result = (pass == Forward ? y : pass == InputGradient ? x : weights).inside;
    if (result.buffer != recipe.outputs()[0].buffer) add_copy(recipe, result, recipe.outputs()[0]);
    return call;
}

bool crops(const Window& window) {
    return std::min(std::ranges::min(window.pads_before), std::ranges::min(window.pads_after)) < 0;
}

}  // namespace

void plan(Recipe& recipe, const kernel::Conv& conv) {
    Device& device = recipe.device();
    const Step plain = lazy_step_of(device, plain_convolution(recipe, conv));
    const DType dtype = gemm_type(recipe.inputs()[0].dtype, recipe.inputs()[1].dtype);
    if (!is_float(dtype)) return recipe.add(plain);

    std::shared_ptr<DnnCall> call;
    const Step library = recipe.apart([&] {
        if (!crops(conv.window)) call = add_library_call(recipe, problem_of(recipe, conv), dtype);
    });
    recipe.add([=, &device, origin = recipe.origin()](const Addresses& at) {
        if (call && call->has_engine()) return library(at);
        Fallback fallback =
            refusal(device, origin + ": cuDNN has no deterministic kernel for such convolutions", dtype);
        fallback.is_unexpected &= call && dtype != DType::F64;
        device.fall_back(fallback, [&] { plain(at); });
    });
}

}  // namespace ortrain::cuda
