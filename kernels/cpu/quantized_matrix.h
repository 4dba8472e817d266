#pragma once

#include "kernels/cpu/matrix.h"
#include "ops/quantization.h"

namespace ortrain::cpu {

/// Part of a matrix of codes, or of its transpose. A block has one column, all, or a multiple of 16.
struct QuantizedMatrix {
    struct Whole {
        Quantization quantization;
        bool is_signed = false;
        bool is_transposed = false;
        const std::byte* codes = nullptr;
        int64_t row_bytes = 0;
        Matrix scales;  ///< by rows, as the zero points are
        Matrix zero_points;
    };

    const Whole* whole = nullptr;

    /// Where the part begins, in the matrix as it is multiplied.
    int64_t first_row = 0;
    int64_t first_column = 0;

    QuantizedMatrix from(int64_t row, int64_t column) const {
        return {whole, first_row + row, first_column + column};
    }

    /// The floats that dequantize() takes, whichever way the codes lie.
    static constexpr int64_t room_for(int64_t rows, int64_t columns) {
        return std::max(rows * odd_stride(columns + line_floats), columns * odd_stride(rows + line_floats));
    }

    /// So many rows and columns as float32, lying the way that the codes do.
    Matrix dequantize(int64_t rows, int64_t columns, float* room) const;
};

}  // namespace ortrain::cpu
