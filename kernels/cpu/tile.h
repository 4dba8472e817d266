#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "base/dtype.h"
#include "ops/scalar.h"

/// The loops that a Map is made of. Each does one thing to a tile: a few thousand bytes, in rows and columns.
///
/// A register is a tile that arithmetic can work on. Its elements are lanes: floats for float32, fp16, bf16
/// and bool (as 0 or 1), doubles for float64, and int64 for every integer. Its rows are contiguous, and may
/// be read and written up to the next multiple of `block_columns`. A register that is the same along its rows
/// holds one splat for each instead: a vector of equal lanes. A register that only fused loops compute with
/// may hold bfloat16 instead.
namespace ortrain::cpu {

/// The bytes and the floats of the widest vector.
constexpr int64_t splat_bytes = 64;
constexpr int64_t block_columns = 16;

constexpr bool has_float_lanes(DType dtype) {
    return dtype == DType::Bool || (is_float(dtype) && dtype != DType::F64);
}

constexpr int64_t lane_bytes(DType dtype) { return has_float_lanes(dtype) ? 4 : 8; }

/// Reductions keep their totals in eight bytes each: doubles where the lanes are floats, or else lanes.
constexpr int64_t total_bytes = 8;

constexpr DType total_type(DType dtype) { return has_float_lanes(dtype) ? DType::F64 : dtype; }

/// Where a tile lies. The steps count bytes, and are zero along an axis where the tile repeats.
struct Tile {
    std::byte* data = nullptr;
    int64_t row_step = 0;
    int64_t column_step = 0;

    template <class T>
    T* at(int64_t row, int64_t column) const {
        return reinterpret_cast<T*>(data + row * row_step + column * column_step);
    }
};

/// What a loop computes.
struct Operation {
    ScalarOp op = ScalarOp::Cast;
    DType from = DType::F32;  ///< the type of the first operand
    DType to = DType::F32;    ///< the type of the result
};

struct TileCall {
    Tile result;
    std::array<Tile, 3> operands;
    int64_t rows = 0;
    int64_t columns = 0;
    Operation operation;  ///< for the loops that serve more than one
};

using TileLoop = void (*)(const TileCall&);

/// The loops that use vector instructions, for the best that this processor has. Each of these gives the
/// scalar loop below where there is no better one.
class VectorLoops {
public:
    static const VectorLoops& best();

    /// 16 with AVX-512, and 8 with AVX2.
    virtual int64_t vector_floats() const = 0;

    /// From registers to a register.
    virtual TileLoop apply(Operation operation) const = 0;

    /// From memory with any steps to a register, and back.
    virtual TileLoop load(DType dtype) const = 0;
    virtual TileLoop store(DType dtype) const = 0;

    /// Between rows of bfloat16 that are contiguous.
    virtual TileLoop copy_bf16() const = 0;

protected:
    ~VectorLoops() = default;
};

/// Takes a register into the totals, whose steps are zero along the axes that it reduces.
TileLoop reduction_loop(Combine combine, DType dtype);

/// The loops for any operation and type, one element at a time.
TileLoop scalar_apply(Operation operation);
TileLoop scalar_load(DType dtype);
TileLoop scalar_store(DType dtype);

/// Takes eight-byte lanes, or other totals, into totals.
void scalar_reduce(const TileCall& call);

/// From totals to memory.
TileLoop scalar_store_totals(DType dtype);

/// From memory to memory.
TileLoop scalar_copy(DType dtype);

}  // namespace ortrain::cpu
