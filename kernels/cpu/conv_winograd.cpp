#include "kernels/cpu/conv.h"
#include "kernels/cpu/winograd.h"

// One block of input and output channels at a time, whose transformed weights stay in a cache
// while the tiles stream past. Transforming the images again for each block costs less than storing them.
namespace ortrain::cpu {
namespace {

using namespace winograd;

struct Blocking {
    int64_t ins;
    int64_t outs;
    int64_t tiles;
};

/// Each run of tiles reads all the transformed weights. Where those leave the cache, runs have to be long.
int64_t tiles_in_a_run(bool for_weights, int64_t fewer_channels) {
    if (for_weights) return 64;
    return fewer_channels >= most_channels ? 96 : 24;
}

int64_t point_stride(int64_t rows, int64_t columns) { return odd_stride(PackedB::floats_for(rows, columns)); }

Tiles with_channels(Tiles tiles, const StoredMatrix& image, Range channels) {
    tiles.pixels = image.block({0, image.rows.extent}, channels);
    return tiles;
}

/// About the pixels that a run of tiles is the first to touch, with `side` pixels to the side of a tile.
Matrix reached(const Tiles& tiles, Range run, int side) {
    const auto frontier = [&](int64_t tile) {
        const int64_t bands = divide_up(tile, tiles.across);
        const int64_t down = bands % tiles.down;
        const int64_t bottom = tiles.top + (down - 1) * tile_side + side * tiles.dilation;
        const int64_t rows = down == 0 ? 0 : std::clamp<int64_t>(bottom, 0, tiles.height);
        return (bands / tiles.down * tiles.height + rows) * tiles.width;
    };
    return tiles.pixels.band({frontier(run.begin), frontier(run.end)}).footprint();
}

/// The part of a matrix to prefetch during one point's GEMM.
Matrix part_for(int point, const Matrix& matrix) {
    return matrix.band({matrix.rows * point / points, matrix.rows * (point + 1) / points});
}

/// The input's gradient is a forward pass from y to x, with the windows flipped; "inputs" and "outputs"
/// are then those of that pass. An item is a block of output channels, and for the weights' gradient also one
/// of input channels. The units are tiles.
class WinogradConv final : public ConvKernel {
public:
    WinogradConv(const Convolution& conv, int threads) : ConvKernel(conv) {
        const Extents& from = (is_reversed() ? conv.y : conv.x).shape;
        const Extents& to = (is_reversed() ? conv.x : conv.y).shape;
        const int64_t dilation = conv.window.dilations[0];
        const auto corner = [&](int axis) {
            const int64_t pad = conv.window.pads_before[axis];
            return is_reversed() ? pad - 2 * dilation : -pad;
        };
        outputs_ = {{}, to[2], to[3],   tiles_along(to[2], dilation), tiles_along(to[3], dilation),
                    0,  0,     dilation};
        inputs_ = {{}, from[2], from[3], outputs_.down, outputs_.across, corner(0), corner(1), dilation};
        ins_ = {0, from[1]};
        outs_ = {0, to[1]};

        const bool for_weights = conv.pass == Pass::WeightGradient;
        block_ = {even_piece(ins_.size(), most_channels, half_nr),
                  even_piece(outs_.size(), most_channels, half_nr),
                  tiles_in_a_run(for_weights, std::min(from[1], to[1]))};
        filter_stride_ = point_stride(align_up(block_.ins, half_nr), block_.outs);
        tile_stride_ = point_stride(block_.tiles, std::max(block_.ins, block_.outs));
        in_items_ = for_weights ? divide_up(ins_.size(), block_.ins) : 1;
        divide(threads, in_items_ * divide_up(outs_.size(), block_.outs),
               conv.images() * outputs_.down * outputs_.across,
               points * filter_stride_ + (points + (for_weights ? points : 1)) * tile_stride_);
    }

private:
    bool is_reversed() const { return conv().pass == Pass::InputGradient; }

    void compute(const ConvOperands& operands, int64_t item, Range tiles, float* scratch) const override {
        const auto& [x, weights, y] = operands;
        const Range outs = outs_.piece(item / in_items_, block_.outs);
        const Tiles outputs = with_channels(outputs_, is_reversed() ? x : y, outs);
        const Matrix y_by_x{weights.data, y.columns.extent, x.columns.extent, weights.row_stride, 9};
        if (conv().pass == Pass::WeightGradient) {
            const Range ins = ins_.piece(item % in_items_, block_.ins);
            correlate(with_channels(inputs_, x, ins), outputs, tiles, {y_by_x.block(outs, ins)}, scratch);
            return;
        }
        for (Range ins = ins_.first(block_.ins); !ins.empty(); ins = ins_.after(ins)) {
            const Filters filters{(is_reversed() ? y_by_x : y_by_x.transposed()).block(ins, outs),
                                  is_reversed()};
            convolve(with_channels(inputs_, is_reversed() ? y : x, ins), filters, tiles, outputs,
                     ins.begin > 0, scratch);
        }
    }

    void convolve(const Tiles& inputs, const Filters& filters, Range tiles, const Tiles& outputs, bool adds,
                  float* scratch) const {
        const Grid weights{scratch, inputs.pixels.columns.extent, outputs.pixels.columns.extent,
                           filter_stride_, true};
        transform_filters(filters, weights);
        float* const room = scratch + points * filter_stride_;
        for (Range few = tiles.first(block_.tiles); !few.empty(); few = tiles.after(few)) {
            // Each point's result takes the place of the previous point's inputs.
            const Grid a{room + tile_stride_, few.size(), weights.rows, tile_stride_};
            const Grid c{room, few.size(), weights.columns, tile_stride_};
            const Matrix to_read = reached(inputs, tiles.after(few), 6);
            const Matrix to_write = reached(outputs, few, tile_side);
            transform_inputs(inputs, few.begin, a);
            for (int point = 0; point < points; ++point) {
                multiply(a.matrix(point), weights.panels(point), {}, c.matrix(point),
                         {.next = {part_for(point, to_write), part_for(point, to_read)}});
            }
            restore_outputs(c, outputs, few.begin, adds);
        }
    }

    void correlate(const Tiles& x, const Tiles& dy, Range tiles, const Filters& gradient,
                   float* scratch) const {
        const Grid sums{scratch, dy.pixels.columns.extent, x.pixels.columns.extent, filter_stride_};
        float* const room = scratch + points * filter_stride_;
        for (Range few = tiles.first(block_.tiles); !few.empty(); few = tiles.after(few)) {
            const Grid a{room, few.size(), sums.rows, tile_stride_};
            const Grid b{room + points * tile_stride_, few.size(), sums.columns, tile_stride_, true};
            const Matrix next_x = reached(x, tiles.after(few), 6);
            const Matrix next_dy = reached(dy, tiles.after(few), tile_side);
            transform_outputs(dy, few.begin, a);
            transform_inputs(x, few.begin, b);
            for (int point = 0; point < points; ++point) {
                multiply(a.matrix(point).transposed(), b.panels(point),
                         onto(sums.matrix(point), few.begin > tiles.begin), sums.matrix(point),
                         {.next = {part_for(point, next_x), part_for(point, next_dy)}});
            }
        }
        restore_filters(sums, gradient);
    }

    /// With no pixels yet.
    Tiles inputs_;
    Tiles outputs_;

    Range ins_;
    Range outs_;
    Blocking block_{};
    int64_t in_items_;
    int64_t filter_stride_;
    int64_t tile_stride_;
};

}  // namespace

Bf16Images bf16_images_of_winograd_conv(const Convolution& conv) {
    const int64_t ins = conv.x.shape[1];
    const int64_t outs = conv.y.shape[1];
    return {conv.pass != kernel::Conv::Pass::InputGradient || outs <= most_channels,
            conv.pass != kernel::Conv::Pass::Forward || ins <= most_channels};
}

std::unique_ptr<PreparedKernel> prepare_winograd_conv(const Convolution& conv, int threads) {
    return std::make_unique<WinogradConv>(conv, threads);
}

}  // namespace ortrain::cpu
