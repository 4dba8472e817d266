#pragma once

#include <cstdint>

#include "kernels/cpu/kernels.h"
#include "kernels/cpu/range.h"

namespace ortrain::cpu {

/// Elements in rows and columns. The strides count elements. Inputs are never written through it.
template <class T>
struct MatrixOf {
    T* data = nullptr;
    int64_t rows = 0;
    int64_t columns = 0;
    int64_t row_stride = columns;
    int64_t column_stride = 1;

    T* at(int64_t row, int64_t column) const { return data + row * row_stride + column * column_stride; }

    bool lies_by_rows() const { return column_stride == 1; }

    MatrixOf transposed() const { return {data, columns, rows, column_stride, row_stride}; }

    MatrixOf block(Range some_rows, Range some_columns) const {
        return {at(some_rows.begin, some_columns.begin), some_rows.size(), some_columns.size(), row_stride,
                column_stride};
    }

    MatrixOf band(Range some_rows) const { return block(some_rows, {0, columns}); }
};

using Matrix = MatrixOf<float>;

/// Room for so many floats in an odd number of cache lines, which spreads a column over all of the cache's
/// sets.
constexpr int64_t odd_stride(int64_t floats) { return (divide_up(floats, line_floats) | 1) * line_floats; }

/// The elements from a view's start to one of its matrices, which are numbered through all other axes.
inline int64_t matrix_offset(const View& view, int64_t item) {
    int64_t offset = 0;
    for (int axis = view.rank() - 3; axis >= 0; --axis) {
        offset += item % view.shape[axis] * view.strides[axis];
        item /= view.shape[axis];
    }
    return offset;
}

inline float* as_floats(const std::byte* address) {
    return reinterpret_cast<float*>(const_cast<std::byte*>(address));
}

void add_floats(const float* from, int64_t count, float* to);

/// add() and clear() take matrices that lie by rows.
inline void add(const Matrix& from, const Matrix& to) {
    for (int64_t row = 0; row < to.rows; ++row) add_floats(from.at(row, 0), to.columns, to.at(row, 0));
}

inline void clear(const Matrix& matrix) {
    if (matrix.row_stride == matrix.columns) {
        std::fill_n(matrix.data, matrix.rows * matrix.columns, 0.0F);
        return;
    }
    for (int64_t row = 0; row < matrix.rows; ++row) std::fill_n(matrix.at(row, 0), matrix.columns, 0.0F);
}

/// With any strides, an element at a time. A few columns go together, so that neither side leaves the cache.
inline void copy(const Matrix& from, const Matrix& to) {
    const Range columns{0, to.columns};
    for (Range few = columns.first(8); !few.empty(); few = columns.after(few)) {
        for (int64_t row = 0; row < to.rows; ++row) {
            for (int64_t column = few.begin; column < few.end; ++column)
                *to.at(row, column) = *from.at(row, column);
        }
    }
}

}  // namespace ortrain::cpu
