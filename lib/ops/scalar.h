#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string_view>

#include "base/dtype.h"

namespace ortrain {

/// The functions of one element that pointwise nodes and fused kernels are made of. scalar.def has their
/// table.
enum class ScalarOp : uint8_t {
#define SCALAR_OP(name, ...) name,
#include "ops/scalar.def"
};

/// The types that a ScalarOp is defined on. Its operands share one, which is also the result's unless that is
/// a bool.
enum class ScalarTypes : uint8_t {
    Any,
    Numbers,  ///< floats and integers
    Floats,
    Bits,  ///< bools, or the bits of integers
    Bools,
    AnyToBool,
    NumbersToBool,
};

struct ScalarOpInfo {
    ScalarOp op;
    std::string_view name;
    int arity;
    ScalarTypes types;
};

/// In the order of the enum.
inline constexpr std::array scalar_ops{
#define SCALAR_OP(name, arity, types, ...) ScalarOpInfo{ScalarOp::name, #name, arity, ScalarTypes::types},
#include "ops/scalar.def"  // NOLINT(readability-duplicate-include)
};

constexpr const ScalarOpInfo& info_of(ScalarOp op) { return scalar_ops[static_cast<size_t>(op)]; }
constexpr std::string_view format_as(ScalarOp op) { return info_of(op).name; }
constexpr int arity(ScalarOp op) { return info_of(op).arity; }

constexpr bool is_comparison(ScalarOp op) {
    return info_of(op).types == ScalarTypes::AnyToBool || info_of(op).types == ScalarTypes::NumbersToBool;
}

/// Whether it is defined on floats alone.
constexpr bool needs_floats(ScalarOp op) { return info_of(op).types == ScalarTypes::Floats; }

constexpr bool is_defined_on(ScalarOp op, DType dtype) {
    switch (info_of(op).types) {
        case ScalarTypes::Any:
        case ScalarTypes::AnyToBool: return true;
        case ScalarTypes::Numbers:
        case ScalarTypes::NumbersToBool: return dtype != DType::Bool;
        case ScalarTypes::Floats: return is_float(dtype);
        case ScalarTypes::Bits: return !is_float(dtype);
        case ScalarTypes::Bools: return dtype == DType::Bool;
    }
    return false;
}

/// How several elements become one. Max and Min propagate NaN, and on bools are "any" and "all".
enum class Combine : uint8_t {
    Replace,  ///< the last one wins
    Sum,
    Product,
    Max,
    Min,
};

/// The operation that joins two elements, for all but Replace.
constexpr ScalarOp op_of(Combine combine) {
    if (combine == Combine::Sum) return ScalarOp::Add;
    if (combine == Combine::Product) return ScalarOp::Mul;
    return combine == Combine::Max ? ScalarOp::Max : ScalarOp::Min;
}

}  // namespace ortrain
