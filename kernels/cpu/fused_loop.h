#pragma once

#include <array>
#include <vector>

#include "kernels/cpu/tile.h"

namespace ortrain::cpu {

/// Arithmetic on registers of float lanes, to be done in one loop of machine code. Each value then
/// stays in the processor's own registers, and memory streams while it computes.
struct Formula {
    enum class Kind : uint8_t {
        Uniform,  ///< one splat
        PerRow,   ///< a number for each row
        Tile,
        Stream,  ///< a tile of a large tensor, whose successor is worth prefetching
    };

    struct Input {
        Kind kind = Kind::Tile;
        bool is_bf16 = false;  ///< in memory

        auto operator<=>(const Input&) const = default;
    };

    struct Operation {
        ScalarOp op = ScalarOp::Add;
        std::array<int, 3> operands{};  ///< values: the inputs are numbered first, and then the operations
        bool rounds = false;            ///< to bfloat16, for a Cast, which otherwise only copies

        auto operator<=>(const Operation&) const = default;
    };

    struct Output {
        int value = 0;
        bool streams = false;
        bool adds = false;  ///< to what is there
        bool is_bf16 = false;

        auto operator<=>(const Output&) const = default;
    };

    /// What the processor has room for. Uniform inputs take no pointer.
    static constexpr int most_pointers = 11;
    static constexpr int most_live_values = 13;
    static constexpr int most_tiles = 48;

    std::vector<Input> inputs;
    std::vector<Operation> operations;
    std::vector<Output> outputs;  ///< any may lie exactly over an input

    auto operator<=>(const Formula&) const = default;
};

/// `tiles` are the inputs and then the outputs.
using FusedLoop = void (*)(const Tile* tiles, int64_t rows, int64_t columns);

/// Widening rounds too, since the lane of an fp16 or bf16 may hold more precision than a Cast lets through.
inline bool rounds_to_bf16(Operation operation) {
    const auto [op, from, to] = operation;
    return op == ScalarOp::Cast &&
           ((from == DType::F32 && to == DType::BF16) || (from == DType::BF16 && to == DType::F32));
}

/// Whether a Formula can hold the operation, on this processor and system.
bool is_fusible(Operation operation);

/// The code lasts as long as the process, and equal formulas share it.
FusedLoop compile_loop(const Formula& formula);

}  // namespace ortrain::cpu
