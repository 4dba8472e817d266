#include <functional>

#include "kernels/cpu/conv.h"
#include "kernels/cpu/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/conv_patches.cpp"
#include <hwy/foreach_target.h>

#include "kernels/cpu/sliding-inl.h"

// The patches of x are a matrix with a row for each pixel of y, and a column for each tap and channel. Only a
// few rows of it exist at a time, for one block of channels, and they never leave the cache.
HWY_BEFORE_NAMESPACE();
namespace ortrain::cpu::HWY_NAMESPACE {
namespace {

/// Visits (place in the patch's row, place in x, count) for each vector of a patch.
template <bool may_overlap, class Visit>
HWY_INLINE void for_each_vector(const Patch& patch, float* row, const Matrix& x, const Visit& visit) {
    const auto visit_run = [&](int64_t tap, int64_t pixel, int64_t length) HWY_ATTR {
        float* in_row = row + tap * x.columns;
        float* in_x = x.at(pixel, 0);
        int64_t i = 0;
        for (; i + lanes <= length; i += lanes) visit(in_row + i, in_x + i, lanes);
        if (i == length) return;
        // A masked store takes some processors as long as twenty plain ones.
        if (may_overlap && i > 0) return visit(in_row + length - lanes, in_x + length - lanes, lanes);
        visit(in_row + i, in_x + i, length - i);
    };
    if (patch.pixel_steps[2] * x.row_stride == x.columns) {
        patch.for_each_line([&](int64_t tap, int64_t pixel)
                                HWY_ATTR { visit_run(tap, pixel, patch.counts[2] * x.columns); });
    } else {
        patch.for_each_tap([&](int64_t tap, int64_t pixel) HWY_ATTR { visit_run(tap, pixel, x.columns); });
    }
}

}  // namespace

HWY_FLATTEN void gather_patches(const Sliding& sliding, Range pixels, const Matrix x, const Matrix patches) {
    for_each_patch(sliding, pixels, [&](const Patch& patch) HWY_ATTR {
        float* row = patches.at(patch.target - pixels.begin, 0);
        if (patch.size() < sliding.taps) std::fill_n(row, patches.columns, 0.0F);
        for_each_vector<true>(patch, row, x, [](float* in_row, const float* in_x, int64_t count) HWY_ATTR {
            if (count == lanes) return store(load(in_x), in_row);
            ORTRAIN_UNROLLED for (int i = 0; i < lanes - 1; ++i) {
                if (i < count) in_row[i] = in_x[i];
            }
        });
    });
}

/// Adds each element of the patches to the element of x that it stands for.
HWY_FLATTEN void scatter_patches(const Sliding& sliding, Range pixels, const Matrix patches, const Matrix x) {
    for_each_patch(sliding, pixels, [&](const Patch& patch) HWY_ATTR {
        float* row = patches.at(patch.target - pixels.begin, 0);
        for_each_vector<false>(patch, row, x, [](const float* in_row, float* in_x, int64_t count) HWY_ATTR {
            store(hn::Add(load(in_x, count), load(in_row, count)), in_x, count);
        });
    });
}

}  // namespace ortrain::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ortrain::cpu {

HWY_EXPORT(gather_patches);
HWY_EXPORT(scatter_patches);

namespace {

/// The sizes that keep a block of weights and its patches in the second-level cache.
constexpr int64_t pixels_at_a_time = 16 * strip_rows;
constexpr int64_t usual_patch_words = 320;
constexpr int64_t most_block_words = 40 << 10;

int64_t multiple_up_to(int64_t most, int64_t unit) { return std::max(most / unit * unit, unit); }

/// How many of a group's input channels a block takes.
int64_t in_block_of(const Convolution& conv, const Engine& engine) {
    const int64_t most = multiple_up_to(engine.per_word * usual_patch_words / conv.taps(), line_floats);
    return even_piece(conv.weights.shape[1], most, line_floats);
}

/// Patches of bfloat16 are gathered two channels at a time, as if those were a float.
Matrix as_words(const StoredMatrix& matrix) {
    const int64_t per_word = float_bytes / matrix.element_bytes();
    return {as_floats(matrix.data), matrix.rows.extent, matrix.columns.extent / per_word,
            matrix.rows.stride / per_word};
}

StoredMatrix stored(const Matrix& matrix) { return StoredMatrix::of(matrix); }

/// An item is one group's block of the channels that the pass writes: output channels in the forward pass,
/// input channels for the input's gradient, and both for the weights'. The units are the pixels of y, except
/// that whole images keep overlapping patches of the input's gradient in one thread.
class PatchConv final : public ConvKernel {
public:
    PatchConv(const Convolution& conv, const Engine& engine, int threads)
        : ConvKernel(conv),
          engine_(engine),
          sliding_(Sliding::forward(conv.window, conv.x, conv.y)),
          ins_{0, conv.weights.shape[1]},
          outs_{0, conv.y.shape[1] / conv.groups},
          in_block_(in_block_of(conv, engine)) {
        const int64_t words = std::max(engine.words(in_block_ * conv.taps()), usual_patch_words);
        out_block_ =
            even_piece(outs_.size(), multiple_up_to(most_block_words / words, tile_columns), tile_columns);
        in_items_ = conv.pass == Pass::Forward ? 1 : divide_up(ins_.size(), in_block_);
        out_items_ = conv.pass == Pass::InputGradient ? 1 : divide_up(outs_.size(), out_block_);
        unit_pixels_ = conv.pass == Pass::InputGradient ? sliding_.target_pixels : 1;
        divide(threads, conv.groups * in_items_ * out_items_,
               conv.images() * sliding_.target_pixels / unit_pixels_, lay_out_scratch());
    }

private:
    /// Some input channels, some output channels, and the scratch memory to convolve them in.
    struct Block {
        StoredMatrix x;
        Matrix weights;
        StoredMatrix y;
        Matrix reordered;  ///< the weights, with a row for each column of the patches
        float* scratch;
        bool is_first;  ///< of those that add up to the same part of the result
    };

    /// Returns its size.
    int64_t lay_out_scratch() {
        const int64_t columns = in_block_ * sliding_.taps;
        const int64_t weight_floats = columns * odd_stride(out_block_);

        // The product of each pass, as M, K and N.
        const auto [m, k, n] =
            conv().pass == Pass::Forward         ? std::array{pixels_at_a_time, columns, out_block_}
            : conv().pass == Pass::InputGradient ? std::array{pixels_at_a_time, out_block_, columns}
                                                 : std::array{columns, pixels_at_a_time, out_block_};
        const bool is_plain =
            engine_.is_float32() && conv().x.dtype == DType::F32 && conv().y.dtype == DType::F32;
        panels_ = weight_floats;
        patches_ = panels_ + engine_.panel_floats(k, n);
        strips_ = patches_ + std::max(pixels_at_a_time * odd_stride(columns), weight_floats);
        sums_ = strips_ + (is_plain ? 0 : engine_.strip_floats(m, k));
        return sums_ + (is_plain ? 0 : pixels_at_a_time * odd_stride(out_block_));
    }

    void compute(const ConvOperands& operands, int64_t item, Range units, float* scratch) const override {
        const Pass pass = conv().pass;
        const int64_t group = item / (in_items_ * out_items_);
        const Range pixels{units.begin * unit_pixels_, units.end * unit_pixels_};
        const Range all_ins =
            pass == Pass::Forward ? ins_ : ins_.piece(item / out_items_ % in_items_, in_block_);
        const Range all_outs =
            pass == Pass::InputGradient ? outs_ : outs_.piece(item % out_items_, out_block_);
        for (Range ins = all_ins.first(in_block_); !ins.empty(); ins = all_ins.after(ins)) {
            for (Range outs = all_outs.first(out_block_); !outs.empty(); outs = all_outs.after(outs)) {
                const int64_t columns = ins.size() * sliding_.taps;
                const Range filters = outs.shifted(group * outs_.size());
                const Block block{
                    operands.x.block({0, operands.x.rows.extent}, ins.shifted(group * ins_.size())),
                    operands.weights.block(filters, {ins.begin * sliding_.taps, ins.end * sliding_.taps}),
                    operands.y.block({0, operands.y.rows.extent}, filters),
                    {scratch, columns, outs.size(), odd_stride(outs.size())},
                    scratch,
                    ins.begin == all_ins.begin && outs.begin == all_outs.begin};
                if (pass == Pass::Forward) forward(block, pixels);
                if (pass == Pass::InputGradient) input_gradient(block, pixels);
                if (pass == Pass::WeightGradient) weight_gradient(block, pixels);
            }
        }
    }

    /// The transposed weights, on their way to or from `reordered`. They borrow the patches' room.
    Matrix transposed_weights(const Block& block) const {
        Matrix transposed = block.reordered;
        transposed.data = block.scratch + patches_;
        return transposed;
    }

    /// Visits each tap's rows of the transposed weights and of the reordered ones.
    void for_each_tap(const Block& block, const auto& visit) const {
        const Matrix transposed = transposed_weights(block);
        const int64_t ins = block.x.columns.extent;
        for (int64_t tap = 0; tap < sliding_.taps; ++tap) {
            visit(stored({transposed.at(tap, 0), ins, transposed.columns,
                          sliding_.taps * transposed.row_stride}),
                  block.reordered.band({tap * ins, (tap + 1) * ins}));
        }
    }

    StoredMatrix reorder_weights(const Block& block) const {
        turn(block.weights.transposed(), transposed_weights(block));
        for_each_tap(block, std::mem_fn(&StoredMatrix::read));
        return stored(block.reordered);
    }

    /// The part of x that these pixels of y are the first to need.
    StoredMatrix reached(const Block& block, Range pixels) const {
        return block.x.band({sliding_.frontier(pixels.begin), sliding_.frontier(pixels.end)});
    }

    /// They have the type of x.
    StoredMatrix patches_for(const Block& block, Range pixels) const {
        const int64_t per_word = float_bytes / block.x.element_bytes();
        const int64_t columns = block.reordered.rows;
        return {reinterpret_cast<std::byte*>(block.scratch + patches_),
                block.x.dtype,
                {pixels.size(), odd_stride(columns / per_word) * per_word},
                {columns, 1}};
    }

    StoredMatrix gather(const Block& block, Range pixels) const {
        const StoredMatrix patches = patches_for(block, pixels);
        HWY_DYNAMIC_DISPATCH(gather_patches)(sliding_, pixels, as_words(block.x), as_words(patches));
        return patches;
    }

    /// It prefetches what `x_pixels` reach, and the pixels of y that come next.
    void multiply(const Block& block, const StoredMatrix& a, const Panels& b, bool adds,
                  const StoredMatrix& c, Range x_pixels, Range next) const {
        engine_.multiply(engine_.packed_a(a, block.scratch + strips_), b, adds ? c : StoredMatrix{}, c,
                         {.next = {reached(block, x_pixels).footprint(), block.y.band(next).footprint()}});
    }

    void forward(const Block& block, Range pixels) const {
        const Panels weights = engine_.packed_b(reorder_weights(block), block.scratch + panels_);
        for (Range few = pixels.first(pixels_at_a_time); !few.empty(); few = pixels.after(few)) {
            const Range next = pixels.after(few);
            const StoredMatrix y = block.y.band(few);
            const Matrix sums{block.scratch + sums_, few.size(), weights.columns,
                              odd_stride(weights.columns)};
            multiply(block, gather(block, few), weights, !block.is_first,
                     engine_.writes(y) ? y : stored(sums), next, next);
            if (!engine_.writes(y)) y.write(sums);
        }
    }

    void input_gradient(const Block& block, Range pixels) const {
        const Panels weights = engine_.packed_b(reorder_weights(block).transposed(), block.scratch + panels_);
        for (Range few = pixels.first(pixels_at_a_time); !few.empty(); few = pixels.after(few)) {
            const StoredMatrix patches = patches_for(block, few);
            multiply(block, block.y.band(few), weights, false, patches, few, pixels.after(few));
            if (block.is_first) clear(reached(block, few).plain());
            HWY_DYNAMIC_DISPATCH(scatter_patches)(sliding_, few, patches.plain(), block.x.plain());
        }
    }

    void weight_gradient(const Block& block, Range pixels) const {
        for (Range few = pixels.first(pixels_at_a_time); !few.empty(); few = pixels.after(few)) {
            const Range next = pixels.after(few);
            multiply(block, gather(block, few).transposed(),
                     engine_.packed_b(block.y.band(few), block.scratch + panels_), few.begin > pixels.begin,
                     stored(block.reordered), next, next);
        }
        for_each_tap(block, std::mem_fn(&StoredMatrix::write));
        turn(transposed_weights(block).transposed(), block.weights);
    }

    const Engine& engine_;
    Sliding sliding_;

    /// The channels of one group, how many of them a block takes, and how many items they make.
    Range ins_;
    Range outs_;
    int64_t in_block_;
    int64_t out_block_;
    int64_t in_items_;
    int64_t out_items_;

    int64_t unit_pixels_;

    /// Offsets into the scratch memory, which begins with the reordered weights.
    int64_t panels_ = 0;
    int64_t patches_ = 0;
    int64_t strips_ = 0;
    int64_t sums_ = 0;
};

}  // namespace

Bf16Images bf16_images_of_patch_conv(const Convolution& conv, const Engine& engine) {
    const int64_t ins = conv.weights.shape[1];
    return {conv.pass != kernel::Conv::Pass::InputGradient && ins % 2 == 0,
            conv.pass != kernel::Conv::Pass::Forward || ins <= in_block_of(conv, engine)};
}

std::unique_ptr<PreparedKernel> prepare_patch_conv(const Convolution& conv, const Engine& engine,
                                                   int threads) {
    return std::make_unique<PatchConv>(conv, engine, threads);
}

}  // namespace ortrain::cpu
#endif
