#include "onnx/scalar_ops.h"

#include <array>

#include "ops/pointwise.h"

namespace ortrain {
namespace {

using namespace ort_kernels;

/// log(1 + x), plus what rounding the sum took from it. Clamping keeps the correction finite, and zero where
/// none is needed.
Value log1p_by_log(Value x) {
    const Value near = min(max(x, -0.5), 1);
    return log(x + 1) + (near - ((near + 1) - 1)) / (near + 1);
}

constexpr OnnxForm same(Kernels kernels) { return {.kernels = kernels, .imports = true}; }
constexpr OnnxForm exports(Kernels kernels) { return {.kernels = kernels}; }

// clang-format off
constexpr std::array forms{
#define FORMULA(...) OnnxForm{.formula = [](Value a, [[maybe_unused]] Value b) { return __VA_ARGS__; }}
#define SCALAR_OP(name, arity, types, onnx, ...) onnx,
#include "ops/scalar.def"
#undef FORMULA
};
// clang-format on

}  // namespace

OnnxForm onnx_form(ScalarOp function) { return forms.at(static_cast<size_t>(function)); }

}  // namespace ortrain
