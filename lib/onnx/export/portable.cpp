#include "onnx/export/portable.h"

#include <cmath>
#include <limits>

#include "onnx/export/spellings.h"
#include "onnx/scalar_ops.h"
#include "ops/ops.h"
#include "ops/scan.h"
#include "ops/sliding.h"

namespace ortrain::exporting {
namespace {

/// onnxruntime's Max, Min and Sign misorder int64 beyond 32 bits, and its C-style Mod goes through double.
Value replace_integer_function(const Node& node, ScalarOp function) {
    const Value a = node.inputs.front();
    const Value b = node.inputs.back();
    switch (function) {
        case ScalarOp::Relu: return where(a < 0, 0, a);
        case ScalarOp::Max: return where(a < b, b, a);
        case ScalarOp::Min: return where(b < a, b, a);
        case ScalarOp::Sign: return cast(a > 0, a.dtype()) - cast(a < 0, a.dtype());
        case ScalarOp::Rem: return a - a / b * b;
        default: return {};
    }
}

Value replace_function(const Node& node, ScalarOp function) {
    if (const auto formula = onnx_form(function).formula)
        return formula(node.inputs.front(), node.inputs.back());
    return is_integer(node.input().dtype()) ? replace_integer_function(node, function) : Value();
}

/// CumProd came too late for onnxruntime 1.24.
Value running_product(Value x, int axis) {
    const Value factors = move_axis(x, axis, 0);
    const Value ones = full(x.graph(), {x.dtype(), {factors.shape().begin() + 1, factors.shape().end()}}, 1);
    const Scanned results = scan({{ones}, {factors}}, false, [](const Scanned& step) -> Scanned {
        const Value product = step.states[0] * step.sequences[0];
        return {{product}, {product}};
    });
    return move_axis(results.sequences[0], 0, axis);
}

/// onnxruntime refuses a pool with such pads.
bool has_wide_pads(const Window& window) {
    for (int axis = 0; axis < window.rank(); ++axis) {
        if (std::max(window.pads_before[axis], window.pads_after[axis]) >= window.size[axis]) return true;
    }
    return false;
}

Value padded(Value x, const Window& window, double fill) {
    return pad(x, image_shape(0, 0, to_shape(window.pads_before)),
               image_shape(0, 0, to_shape(window.pads_after)), fill);
}

Window without_pads(Window window) {
    window.pads_before = window.pads_after = Extents(window.rank(), 0);
    return window;
}

Value max_pool_with_wide_pads(Value x, const Window& window) {
    // Integers go through double: onnxruntime would fold a Pad with zeros back into the pool.
    const Value wide = is_float(x.dtype()) ? x : cast(x, DType::F64);
    const Value lowest = identity_of(x.graph(), Combine::Max, x.dtype());
    const Value maxima = max_pool(padded(wide, window, -INFINITY), without_pads(window));
    return cast(is_float(x.dtype()) ? maxima : max(maxima, cast(lowest, DType::F64)), x.dtype());
}

template <class T>
double just_above(T number) {
    return std::nextafter(number, T{0});
}

/// onnxruntime gives an index at random for a window that holds nothing above the lowest finite number. So
/// padding is made the next number up, and no element is less than the one after that.
Value find_maxima(Value x, const Window& window) {
    const bool single = x.dtype() == DType::F32;
    const double padding = single ? just_above(std::numeric_limits<float>::lowest())
                                  : just_above(std::numeric_limits<double>::lowest());
    const double least = single ? just_above(static_cast<float>(padding)) : just_above(padding);
    const Value raised = max(single ? x : cast(x, DType::F64), least);
    if (!has_wide_pads(window) && !may_miss_the_image(window, spatial_shape(x))) {
        return max_pool_indices(raised, window);
    }
    const Value indices = reshape(iota(x.graph(), product(x.shape())), x.shape());
    return gather(flatten(padded(indices, window, -1)),
                  max_pool_indices(padded(raised, window, padding), without_pads(window)), 0);
}

Value replace(const Node& node) {
    if (node.as<op::StopGradient>()) return node.input();
    if (const auto* op = node.as<op::Pointwise>()) return replace_function(node, op->function);
    if (const auto* op = node.as<op::MaxPoolIndices>()) return find_maxima(node.input(), op->window);
    if (const auto* op = node.as<op::MaxPool>(); op && has_wide_pads(op->window)) {
        return max_pool_with_wide_pads(node.input(), op->window);
    }
    if (const auto* op = node.as<op::Cumulate>(); op && op->combine == Combine::Product) {
        return running_product(node.input(), op->axis);
    }
    return {};
}

bool stays_whole(const Node& node) {
    if (const auto* op = node.as<op::AveragePool>()) {
        return !has_wide_pads(op->window) && std::ranges::max(op->window.dilations) == 1;
    }
    return node.inputs.empty() || node.as<op::StopGradient>() || node.as<op::Scan>() || has_spelling(node);
}

}  // namespace

Values make_portable(Inputs values) {
    return rewrite(expand_unless(values, stays_whole), [](const Node& node) {
        const Value replacement = replace(node);
        return replacement ? Values{replacement} : Values{};
    });
}

}  // namespace ortrain::exporting
