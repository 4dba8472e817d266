#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <vector>

#include "base/dtype.h"
#include "ops/scalar.h"

namespace ortrain {

/// One step of the computation that a Map makes for each element.
struct Instruction {
    /// A Total combines its operand along the Map's last axis, and is the same all along it.
    enum class Kind : uint8_t { Load, Literal, Apply, Total };

    Kind kind = Kind::Apply;
    DType dtype = DType::F32;  ///< of the result
    ScalarOp op = ScalarOp::Cast;
    Combine combine = Combine::Replace;  ///< of a Total

    /// Earlier instructions, as many as sources() has. Load: the index of the kernel's input.
    std::array<int, 3> operands{-1, -1, -1};

    /// Literal: the element as memory holds it, for load_number or load_integer to read.
    std::array<std::byte, 8> literal{};

    static Instruction load(DType dtype, int input) {
        return {.kind = Kind::Load, .dtype = dtype, .operands = {input, -1, -1}};
    }

    static Instruction number(DType dtype, double value) {
        Instruction instruction{.kind = Kind::Literal, .dtype = dtype};
        store_number(dtype, instruction.literal.data(), value);
        return instruction;
    }

    static Instruction apply(DType dtype, ScalarOp op, int a, int b = -1, int c = -1) {
        return {.dtype = dtype, .op = op, .operands = {a, b, c}};
    }

    static Instruction total(DType dtype, Combine combine, int a) {
        return {.kind = Kind::Total, .dtype = dtype, .combine = combine, .operands = {a, -1, -1}};
    }

    /// The instructions that it is computed from.
    std::span<const int> sources() const {
        return std::span(operands).first(kind == Kind::Apply ? arity(op) : kind == Kind::Total ? 1 : 0);
    }

    bool operator==(const Instruction&) const = default;
};

/// A scalar DAG, with every instruction after its operands.
/// A provider may keep more precision than an instruction's type has, except across a Cast.
using Expression = std::vector<Instruction>;

}  // namespace ortrain
