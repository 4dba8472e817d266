#pragma once

#include "kernels/cpu/sgemm.h"
#include "kernels/cpu/stored_matrix.h"

/// The transforms of Winograd's F(4 x 4, 3 x 3), as in Lavin and Gray, "Fast algorithms for convolutional
/// neural networks" (2016). They cut the 144 multiplications that a tile of 4 x 4 outputs takes for each pair
/// of channels to 36, one at each point of a 6 x 6 grid.
///
/// No more channels come at a time than `most_channels`.
namespace ortrain::cpu::winograd {

constexpr int tile_side = 4;
constexpr int points = 36;
constexpr int64_t most_channels = 128;

/// A batch of images, cut into tiles that are numbered in row-major order through all of them.
struct Tiles {
    StoredMatrix pixels;  ///< a row for each, in float32 or bfloat16
    int64_t height = 0;
    int64_t width = 0;

    /// How many tiles one image has along each axis, and the corner of the first. They may overhang it.
    int64_t down = 0;
    int64_t across = 0;
    int64_t top = 0;
    int64_t left = 0;

    /// The distance between a tile's pixels. So many tiles interleave along each axis.
    int64_t dilation = 1;

    /// From the corner of the first tile to that of another, along either axis.
    int64_t offset(int64_t tile) const {
        return dilation == 1 ? tile * tile_side : tile / dilation * dilation * tile_side + tile % dilation;
    }
};

/// The tiles that cover an axis.
constexpr int64_t tiles_along(int64_t extent, int64_t dilation) {
    const int64_t span = dilation * tile_side;
    return extent / span * dilation + std::min(extent % span, dilation);
}

/// Weights as a matrix of 3 x 3 windows, from one set of channels in the rows to another in the columns.
struct Filters {
    Matrix corners;  ///< each window's first tap
    bool flipped = false;
};

/// One matrix for each point, either by rows or packed as a GEMM's B. Each row has room for whole vectors.
struct Grid {
    float* data = nullptr;
    int64_t rows = 0;
    int64_t columns = 0;
    int64_t point_stride = 0;
    bool packed = false;

    Matrix matrix(int point) const {
        return {data + point * point_stride, rows, columns, align_up(columns, line_floats)};
    }
    PackedB panels(int point) const { return {data + point * point_stride, rows, columns}; }

    /// At the first point.
    float* at(int64_t row, int64_t column) const {
        return packed ? panels(0).at(row, column) : matrix(0).at(row, column);
    }
};

/// Each of the grid's rows is a tile, from `first` on. An input tile has 6 x 6 pixels.
void transform_inputs(const Tiles& inputs, int64_t first, const Grid& grid);
void transform_filters(const Filters& filters, const Grid& grid);
void restore_outputs(const Grid& grid, const Tiles& outputs, int64_t first, bool adds);

/// The transposes of the last two, which the weights' gradient takes. Its windows are not flipped.
void transform_outputs(const Tiles& outputs, int64_t first, const Grid& grid);
void restore_filters(const Grid& grid, const Filters& filters);

}  // namespace ortrain::cpu::winograd
