#pragma once

#include "kernels/cpu/engine.h"

namespace ortrain::cpu {

/// c = a b + addend. Without data, the addend is zero.
struct Product {
    StoredMatrix a;
    StoredMatrix b;
    StoredMatrix addend;
    StoredMatrix c;

    int64_t rows() const { return c.rows.extent; }
    int64_t depth() const { return b.rows.extent; }
    int64_t columns() const { return c.columns.extent; }
    bool empty() const { return rows() <= 0 || columns() <= 0; }

    Product transposed() const {
        return {b.transposed(), a.transposed(), addend.transposed(), c.transposed()};
    }

    Product block(Range some_rows, Range some_depth, Range some_columns) const {
        return {a.block(some_rows, some_depth), b.block(some_depth, some_columns),
                addend.block(some_rows, some_columns), c.block(some_rows, some_columns)};
    }
};

/// One thread's product of whole matrices. It packs a block of the right factor into the second-level cache,
/// and streams the left factor and the result past it, from a slab of them that fits the third. Sums stay in
/// float32 until they are complete.
class BlockedProduct {
public:
    BlockedProduct() = default;

    /// For products like this one, or smaller, or without its picks. It needs no addresses.
    BlockedProduct(const Product& largest, bool adds);

    int64_t scratch_floats() const { return floats_; }

    /// `following` is the thread's next product, which may be empty.
    void multiply(const Product& product, const Product& following, float* scratch) const;

private:
    /// Where a block begins.
    struct Place {
        int64_t row = 0;
        int64_t depth = 0;
        int64_t column = 0;
    };

    struct Block : Product {
        bool is_first = true;  ///< of those that read its left factor
    };

    /// What the engine takes as a block's addend and result.
    struct Sums {
        StoredMatrix start;
        StoredMatrix end;
    };

    Block block_at(const Product& product, Place place) const;
    Place after(const Product& product, Place place) const;
    Sums begin_sums(const Block& block, Place place, bool completes, float* scratch) const;
    bool copies(const StoredMatrix& left) const;
    void multiply_block(const Block& block, const Sums& sums, const Block& next, float* scratch) const;

    const Engine* engine_ = &float32_engine;

    /// The largest block, and the columns of a slab.
    int64_t rows_ = 0;
    int64_t depth_ = 0;
    int64_t columns_ = 0;
    int64_t slab_columns_ = 0;

    int64_t copied_rows_ = 0;  ///< of the left factor at once
    bool rearranges_ = false;  ///< a left factor that is slow to read where it lies
    bool keeps_left_ = false;  ///< its copy, for the later blocks of a slab

    /// Offsets into the scratch memory, which begins with the packed block.
    int64_t sums_ = 0;
    int64_t sums_columns_ = 0;
    int64_t left_ = 0;
    int64_t floats_ = 0;
};

}  // namespace ortrain::cpu
