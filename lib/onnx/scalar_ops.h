#pragma once

#include <cstdint>

#include "graph/value.h"
#include "ops/scalar.h"

namespace ortrain {

/// Sets of element types: those for which onnxruntime has an operator's kernel, on the CPU.
namespace ort_kernels {

using Kernels = uint32_t;

constexpr Kernels only(DType dtype) { return 1U << static_cast<int>(dtype); }

constexpr Kernels any_type = ~0U;
constexpr Kernels float32 = only(DType::F32);
constexpr Kernels floats = float32 | only(DType::F64);
constexpr Kernels numbers = floats | only(DType::I32) | only(DType::I64);

/// For the operators that would read a large uint64 as negative, if an int64 carried it.
constexpr Kernels with_uint64 = numbers | only(DType::U64);

}  // namespace ort_kernels

/// How a ScalarOp stands to ONNX: its column in ops/scalar.def.
struct OnnxForm {
    ort_kernels::Kernels kernels = 0;

    /// Whether ONNX's operator of the same name imports as this operation and nothing more.
    bool imports = false;

    /// For an operation that ONNX lacks, the same from its one or two operands.
    Value (*formula)(Value a, Value b) = nullptr;
};

OnnxForm onnx_form(ScalarOp function);

}  // namespace ortrain
