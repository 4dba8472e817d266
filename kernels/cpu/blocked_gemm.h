#pragma once

#include "kernels/cpu/engine.h"
#include "kernels/cpu/quantized_matrix.h"

namespace ortrain::cpu {

/// C = A B + addend. Without data, the addend is zero.
struct Gemm {
    StoredMatrix a;
    StoredMatrix b;
    StoredMatrix addend;
    StoredMatrix c;

    /// Where it has a whole, B has no data, and lies as its dequantized blocks will. It is not transposed.
    QuantizedMatrix quantized_b;

    int64_t rows() const { return c.rows.extent; }
    int64_t depth() const { return b.rows.extent; }
    int64_t columns() const { return c.columns.extent; }
    bool empty() const { return rows() <= 0 || columns() <= 0; }

    Gemm transposed() const { return {b.transposed(), a.transposed(), addend.transposed(), c.transposed()}; }

    Gemm block(Range some_rows, Range some_depth, Range some_columns) const {
        return {a.block(some_rows, some_depth), b.block(some_depth, some_columns),
                addend.block(some_rows, some_columns), c.block(some_rows, some_columns),
                quantized_b.from(some_depth.begin, some_columns.begin)};
    }
};

/// One thread's GEMM on whole matrices. It packs a block of B into the second-level cache,
/// and streams A and C past that block, from a slab of them that fits the third. Sums stay in
/// float32 until they are complete.
class BlockedGemm {
public:
    BlockedGemm() = default;

    /// For GEMMs like this one, or smaller, or without its picks. It needs no addresses.
    BlockedGemm(const Gemm& largest, bool adds);

    int64_t scratch_floats() const { return floats_; }

    /// `following` is the thread's next GEMM, which may be empty.
    void multiply(const Gemm& gemm, const Gemm& following, float* scratch) const;

private:
    /// Where a block begins.
    struct Place {
        int64_t row = 0;
        int64_t depth = 0;
        int64_t column = 0;
    };

    struct Block : Gemm {
        bool is_first = true;  ///< of the blocks that read its part of A
    };

    /// What the engine takes as a block's addend and result.
    struct Sums {
        StoredMatrix start;
        StoredMatrix end;
    };

    Block block_at(const Gemm& gemm, Place place) const;
    Place after(const Gemm& gemm, Place place) const;
    Sums begin_sums(const Block& block, Place place, bool completes, float* scratch) const;
    bool copies(const StoredMatrix& a) const;
    PackedB pack_b(const Block& block, float* scratch) const;
    void multiply_block(const Block& block, const Sums& sums, const Block& next, float* scratch) const;

    const Engine* engine_ = &float32_engine;

    /// The largest block, and the columns of a slab.
    int64_t rows_ = 0;
    int64_t depth_ = 0;
    int64_t columns_ = 0;
    int64_t slab_columns_ = 0;

    int64_t copied_rows_ = 0;  ///< of A at once
    bool rearranges_ = false;  ///< an A that is slow to read where it lies
    bool keeps_a_ = false;     ///< the copy of A, for the later blocks of a slab

    /// Offsets into the scratch memory, which begins with the packed block.
    int64_t sums_ = 0;
    int64_t sums_columns_ = 0;
    int64_t a_copy_ = 0;
    int64_t dequantized_ = 0;
    int64_t floats_ = 0;
};

}  // namespace ortrain::cpu
