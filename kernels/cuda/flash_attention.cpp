#include <algorithm>

#include "kernels/cuda/dnn_attention.h"
#include "kernels/cuda/dnn_call.h"
#include "kernels/cuda/kernels.h"

// FlashAttention goes to cuDNN where that takes it, and otherwise to the kernels of attention.cpp.
namespace ortrain::cuda {
namespace {

using enum kernel::Attention::Pass;

constexpr int64_t unit = 8;  // the elements in 16 bytes

View dense(DType dtype, const Extents& shape) { return dense_view(0, dtype, shape, row_major_order(4)); }

/// The library checks the strides of axes with one element too.
View with_plain_strides(View view) {
    for (int axis = 2; axis >= 0; --axis) {
        if (view.shape[axis] == 1)
            view.strides[axis] = align_up(view.strides[axis + 1] * view.shape[axis + 1], unit);
    }
    return view;
}

bool suits_library(const View& view, DType dtype) {
    const auto is_aligned = [](int64_t stride) { return stride > 0 && stride % unit == 0; };
    return view.dtype == dtype && view.offset % unit == 0 && view.strides[3] == 1 &&
           std::ranges::all_of(std::span(view.strides).first(3), is_aligned);
}

/// Gives the library its operands, through temporaries where it cannot take them as they lie.
class Fitter {
public:
    Fitter(Recipe& recipe, DType factors) : recipe_(recipe), factors_(factors) {}

    View input(int i) { return filled_from(recipe_.inputs()[i], fit(recipe_.inputs()[i])); }
    View output(int i) { return emptied_into(recipe_.outputs()[i], fit(recipe_.outputs()[i])); }

    View bias() {
        View bias = recipe_.inputs()[kernel::FlashAttention::bias];
        for (const int axis : {0, 1}) bias.shape[axis] = bias.strides[axis] == 0 ? 1 : bias.shape[axis];
        return filled_from(bias, fit(bias));
    }

    /// For those that have to be dense.
    View totals(const View& view, bool is_output) {
        const bool suits =
            view.dtype == DType::F32 && view.offset % 4 == 0 && is_dense(view, row_major_order(4));
        View fitted = suits ? view : recipe_.temporary(DType::F32, view.shape);
        fitted.strides = row_major_strides(view.shape);
        return is_output ? emptied_into(view, fitted) : filled_from(view, fitted);
    }

    View seed(const View& view) {
        const View own = view.offset % 2 == 0 ? view : recipe_.temporary(DType::I64, {});
        filled_from(view, own);
        return {own.buffer, DType::I64, {1, 1, 1, 1}, {1, 1, 1, 1}, own.offset};
    }

    void add_copies_out() {
        for (const auto& [from, to] : copies_out_) add_copy(recipe_, from, to);
    }

private:
    View fit(const View& view) {
        if (View plain = with_plain_strides(view); suits_library(plain, factors_)) return plain;
        Extents padded = view.shape;
        padded[3] = align_up(padded[3], unit);
        return sliced(recipe_.temporary(factors_, padded), 3, 0, view.shape[3]);
    }

    View filled_from(const View& view, View fitted) {
        if (fitted.buffer != view.buffer) add_copy(recipe_, view, fitted);
        return fitted;
    }

    View emptied_into(const View& view, View fitted) {
        if (fitted.buffer != view.buffer) copies_out_.emplace_back(fitted, view);
        return fitted;
    }

    Recipe& recipe_;
    DType factors_;
    std::vector<std::pair<View, View>> copies_out_;
};

/// The gradient keeps that of every score, and a gradient of k and v for every head of q.
int64_t workspace_bytes(const FlashOperands& of, kernel::Attention::Pass pass) {
    constexpr int64_t least = 1 << 20;
    constexpr int64_t tile = 128;
    if (pass == Forward) return least;
    const int64_t queries = align_up(of.q.shape[2], tile);
    const int64_t keys = align_up(of.k.shape[2], tile);
    const int64_t widths = align_up(of.q.shape[3], 64) + align_up(of.v.shape[3], 64);
    return least + of.q.shape[0] * of.q.shape[1] * (2 * queries * keys + 2 * (queries + keys) * widths);
}

DnnCall call_of(Device& device, const FlashOperands& operands, kernel::Attention::Pass pass, View workspace) {
    const auto add = pass == Forward ? add_attention : add_attention_gradient;
    return {device, [=](DnnGraph& graph) { add(graph, operands); }, std::move(workspace)};
}

/// Dropout differs from one kernel to another, so both passes have to make the same choice. They ask about
/// the same operands, whichever layouts they have.
bool takes_both_passes(Device& device, FlashOperands of) {
    const DType dtype = of.options.factors;
    of.q = of.dq = dense(dtype, of.q.shape);
    of.k = of.dk = dense(dtype, of.k.shape);
    of.v = of.dv = dense(dtype, of.v.shape);
    of.y = of.dy = dense(dtype, of.y.shape);
    of.mean_slope = of.log_sum_exp;
    return std::ranges::all_of(std::array{Forward, Gradient}, [&](kernel::Attention::Pass pass) {
        return call_of(device, of, pass, dense_view(0, DType::U8, {workspace_bytes(of, pass)}, {0}))
            .has_engine();
    });
}

/// What NVIDIA's documents rule out, on this GPU with this cuDNN.
std::optional<std::string> known_obstacle(Device& device, const FlashOperands& of) {
    const int architecture = device.architecture();
    const int64_t widest = std::max(of.q.shape[3], of.v.shape[3]);
    if (architecture < 80) return "it needs sm_80";
    if (of.q.shape[3] % unit != 0 || of.v.shape[3] % unit != 0 || widest > (architecture == 90 ? 256 : 128))
        return "its heads are multiples of 8, up to 128 wide or on sm_90 256";
    if (of.q.shape[2] == 1 || of.k.shape[2] == 1) return "it needs several queries and keys";
    if (of.options.dropout > 0 && architecture / 10 == 10) return "on sm_100 its dropout is not repeatable";
    if (dnn_version(device) < 91002) return "it needs cuDNN 9.10.2";
    if (dnn_version(device) <= 91500 && of.k.shape[2] % 128 != 0)
        return "it needs cuDNN 9.15.1, or a multiple of 128 keys";
    return std::nullopt;
}

std::optional<Fallback> fallback_for(Device& device, const FlashOperands& operands, DnnCall& call) {
    if (const auto obstacle = known_obstacle(device, operands))
        return Fallback{fmt::format("a slower kernel than cuDNN's runs attention, since {}", *obstacle)};
    if (operands.options.dropout > 0 ? takes_both_passes(device, operands) : call.has_engine())
        return std::nullopt;
    return refusal(device, "cuDNN has no deterministic kernel for some attention layers",
                   operands.options.factors);
}

FlashOperands fit_operands(Recipe& recipe, const kernel::FlashAttention& attention, Fitter& fit) {
    FlashOperands of{attention.options, fit.input(0), fit.input(1), fit.input(2)};
    if (of.options.has_bias) of.bias = fit.bias();
    if (of.options.dropout > 0) of.seed = fit.seed(recipe.inputs()[attention.seed()]);
    if (attention.pass == Forward) {
        of.y = fit.output(0);
        of.log_sum_exp = fit.totals(recipe.outputs()[1], true);
        return of;
    }
    of.dy = fit.input(attention.dy());
    of.y = fit.input(attention.y());
    of.log_sum_exp = fit.totals(recipe.inputs()[attention.log_sum_exp()], false);
    of.mean_slope = recipe.temporary(DType::F32, of.log_sum_exp.shape);
    of.dq = fit.output(0);
    of.dk = fit.output(1);
    of.dv = fit.output(2);
    return of;
}

}  // namespace

void plan(Recipe& recipe, const kernel::FlashAttention& attention) {
    Device& device = recipe.device();
    FlashOperands operands;
    std::shared_ptr<DnnCall> call;
    const Step library = recipe.apart([&] {
        Fitter fit(recipe, attention.options.factors);
        operands = fit_operands(recipe, attention, fit);
        const View workspace = recipe.temporary(DType::U8, {workspace_bytes(operands, attention.pass)});
        call = std::make_shared<DnnCall>(call_of(device, operands, attention.pass, workspace));
        recipe.add([call](const Addresses& at) { call->run(at); });
        fit.add_copies_out();
    });
    const Step own = recipe.apart([&] { add_own_attention(recipe, attention); });
    recipe.add([=, &device](const Addresses& at) {
        const std::optional<Fallback> fallback = fallback_for(device, operands, *call);
        fallback ? device.fall_back(*fallback, [&] { own(at); }) : library(at);
    });
}

}  // namespace ortrain::cuda
