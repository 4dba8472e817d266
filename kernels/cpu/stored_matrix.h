#pragma once

#include "kernels/cpu/matrix.h"

namespace ortrain::cpu {

/// A matrix as a kernel's operand holds it: in float32, fp16 or bf16, and perhaps with some of its
/// rows or columns left out. Inputs are never written through it.
struct StoredMatrix {
    struct Axis {
        int64_t extent = 0;
        int64_t stride = 0;
        const int64_t* picks = nullptr;  ///< which lines it has; null for all

        bool is_contiguous() const { return stride == 1 && !picks; }

        /// Some of its lines, and the elements by which the matrix's address moves to begin with one.
        Axis part(Range some) const { return {some.size(), stride, picks ? picks + some.begin : nullptr}; }
        int64_t offset(int64_t line) const { return picks ? 0 : line * stride; }
    };

    std::byte* data = nullptr;
    DType dtype = DType::F32;
    Axis rows;
    Axis columns;

    /// The last two axes of a view, with no address yet.
    static StoredMatrix of(const View& view);

    static StoredMatrix of(const Matrix& matrix) {
        return {reinterpret_cast<std::byte*>(matrix.data),
                DType::F32,
                {matrix.rows, matrix.row_stride},
                {matrix.columns, matrix.column_stride}};
    }

    int64_t element_bytes() const { return dtype == DType::F32 ? 4 : 2; }

    /// A row's first element. T is the elements' type, or std::byte for any.
    template <class T>
    T* row(int64_t index) const {
        const int64_t bytes = sizeof(T) > 1 ? sizeof(T) : element_bytes();
        return reinterpret_cast<T*>(data + (rows.picks ? rows.picks[index] : index) * rows.stride * bytes);
    }

    StoredMatrix transposed() const { return {data, dtype, columns, rows}; }

    StoredMatrix block(Range some_rows, Range some_columns) const {
        const int64_t offset = rows.offset(some_rows.begin) + columns.offset(some_columns.begin);
        return {data ? data + offset * element_bytes() : nullptr, dtype, rows.part(some_rows),
                columns.part(some_columns)};
    }

    StoredMatrix band(Range some_rows) const { return block(some_rows, {0, columns.extent}); }

    /// Whether it can be computed on where it lies, as `plain()`.
    bool is_plain() const { return dtype == DType::F32 && !rows.picks && !columns.picks; }
    Matrix plain() const { return as<float>(); }

    /// For one that has no picks, and whose elements are of type T.
    template <class T>
    MatrixOf<T> as() const {
        return {reinterpret_cast<T*>(data), rows.extent, columns.extent, rows.stride, columns.stride};
    }

    /// About its memory, for prefetching.
    Matrix footprint() const;

    /// Itself if it is plain, and otherwise a copy that lies the same way.
    Matrix as_matrix(float* room) const;

    /// The other matrix lies by rows.
    void read(const Matrix& into) const;
    void write(const Matrix& from) const;
};

/// The floats that a copy of so many rows and columns takes, whichever way it lies.
constexpr int64_t room_for(int64_t rows, int64_t columns) {
    return std::max(rows * odd_stride(columns), columns * odd_stride(rows));
}

}  // namespace ortrain::cpu
