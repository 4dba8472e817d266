#pragma once

#include <array>

#include "kernels/cpu/matrix.h"

/// One thread's GEMM on blocks of float32 matrices, C = A B + addend: the float32 engine of engine.h.
namespace ortrain::cpu {

/// A GEMM goes through C in row panels of MR rows, and through each in tiles of MR x NR whose sums fill the
/// vector registers. These are the largest MR and NR of any processor, so work is best cut at their
/// multiples.
constexpr int64_t max_mr = 12;
constexpr int64_t max_nr = 64;

/// Tiles this wide are nearly as fast, which lets threads share a narrow matrix evenly.
constexpr int64_t half_nr = max_nr / 2;

/// One cache line, so that even the narrowest tile reads B without gaps.
constexpr int64_t panel_columns = line_floats;

/// A multiply-add in a GEMM, measured in the operations on single elements that Team counts.
constexpr double multiply_add_work = 0.25;

/// B, laid out to be read from start to end: each panel of columns has all its rows before the next begins.
/// Every row panel of A reads all of B, which should therefore fit the second-level cache.
struct PackedB {
    float* data = nullptr;
    int64_t rows = 0;
    int64_t columns = 0;

    /// The bf16 engines multiply their sums by the factor, and those in int16 also by each column's scale.
    float* scales = nullptr;
    float factor = 1;

    static int64_t floats_for(int64_t rows, int64_t columns) {
        return rows * divide_up(columns, panel_columns) * panel_columns;
    }

    float* at(int64_t row, int64_t column) const {
        const int64_t within = column & (panel_columns - 1);
        return data + (column - within) * rows + row * panel_columns + within;
    }

    /// The columns begin at a multiple of `panel_columns`.
    PackedB some_columns(Range some) const {
        return {at(0, some.begin), rows, some.size(), scales ? scales + some.begin : nullptr, factor};
    }

    PackedB from_row(int64_t row) const { return {at(row, 0), rows, columns, scales, factor}; }
};

/// Packs B, which lies by rows or by columns.
void pack(const Matrix& matrix, const PackedB& into);

/// What a GEMM draws into the cache while it computes.
struct Prefetch {
    /// Whether to fetch each row panel of A or C during the one before it.
    bool a = false;
    bool c = false;

    /// What the caller needs afterwards. Any may be empty.
    std::array<Matrix, 3> next;
};

/// Sets `c` to `a` times `b`, plus the addend if that has data, which may be `c` itself. `a` lies by rows or
/// by columns, and the other two by rows.
void multiply(const Matrix& a, const PackedB& b, const Matrix& addend, const Matrix& c,
              const Prefetch& prefetch);

/// The addend that makes a GEMM add to `c`, or else replace it.
inline Matrix onto(const Matrix& c, bool adds) { return adds ? c : Matrix{}; }

/// Copies a column-major matrix into a row-major one.
void transpose_copy(const Matrix& by_columns, const Matrix& by_rows);

}  // namespace ortrain::cpu
