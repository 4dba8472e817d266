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

/// Visits (column of the patch's row, pixel of x, floats) for each stretch that is contiguous in both, from
/// left to right.
template <class Visit>
HWY_INLINE void for_each_stretch(const Patch& patch, const Matrix& x, const Visit& visit) {
    if (patch.pixel_steps[2] * x.row_stride == x.columns) {
        patch.for_each_line([&](int64_t tap, int64_t pixel)
                                HWY_ATTR { visit(tap * x.columns, pixel, patch.counts[2] * x.columns); });
    } else {
        patch.for_each_tap([&](int64_t tap, int64_t pixel)
                               HWY_ATTR { visit(tap * x.columns, pixel, x.columns); });
    }
}

}  // namespace

/// A masked store takes some processors as long as twenty plain ones. So a stretch ends in zeros that fill
/// its last vector: the next stretch replaces them, and each row has room for those of the last.
HWY_FLATTEN void gather_patches(const Sliding& sliding, Range pixels, const Matrix x, const Matrix patches) {
    const int64_t step = sliding.axes.back().advance * x.row_stride;
    for_each_run(sliding, pixels, [&](const Patch& patch, int64_t count) HWY_ATTR {
        const Matrix rows = patches.band(Range{0, count}.shifted(patch.target - pixels.begin));
        if (patch.size() < sliding.taps) clear(rows);
        for_each_stretch(patch, x, [&](int64_t column, int64_t pixel, int64_t length) HWY_ATTR {
            const int64_t whole = length / lanes * lanes;
            const float* from = x.at(pixel, 0);
            float* to = rows.at(0, column);
            for (int64_t row = 0; row < count; ++row, from += step, to += rows.row_stride) {
                for (int64_t i = 0; i < whole; i += lanes) store(load(from + i), to + i);
                if (whole < length) store(hn::LoadN(floats, from + whole, length - whole), to + whole);
            }
        });
    });
}

/// Adds each element of the patches to the element of x that it stands for.
HWY_FLATTEN void scatter_patches(const Sliding& sliding, Range pixels, const Matrix patches, const Matrix x) {
    for_each_patch(sliding, pixels, [&](const Patch& patch) HWY_ATTR {
        for_each_stretch(patch, x, [&](int64_t column, int64_t pixel, int64_t length) HWY_ATTR {
            const float* from = patches.at(patch.target - pixels.begin, column);
            float* to = x.at(pixel, 0);
            int64_t i = 0;
            for (; i + lanes <= length; i += lanes) store(hn::Add(load(to + i), load(from + i)), to + i);
            if (i < length)
                store(hn::Add(load(to + i, length - i), load(from + i, length - i)), to + i, length - i);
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
constexpr int64_t pixels_at_a_time = 16 * max_mr;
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

/// From one row of the patches to the next, with the room that gather_patches needs.
int64_t patch_stride(int64_t words) { return odd_stride(words + line_floats - 1); }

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
        out_block_ = even_piece(outs_.size(), multiple_up_to(most_block_words / words, half_nr), half_nr);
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

        // The GEMM of each pass, as M, K and N.
        const auto [m, k, n] =
            conv().pass == Pass::Forward         ? std::array{pixels_at_a_time, columns, out_block_}
            : conv().pass == Pass::InputGradient ? std::array{pixels_at_a_time, out_block_, columns}
                                                 : std::array{columns, pixels_at_a_time, out_block_};
        const bool is_plain =
            engine_.is_float32() && conv().x.dtype == DType::F32 && conv().y.dtype == DType::F32;
        packed_b_ = weight_floats;
        patches_ = packed_b_ + engine_.packed_b_floats(k, n);
        packed_a_ = patches_ + std::max(pixels_at_a_time * patch_stride(columns), weight_floats);
        sums_ = packed_a_ + (is_plain ? 0 : engine_.packed_a_floats(m, k));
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
        transpose_copy(block.weights.transposed(), transposed_weights(block));
        for_each_tap(block, std::mem_fn(&StoredMatrix::read));
        return stored(block.reordered);
    }

    /// The part of x that these pixels of y are the first to need.
    StoredMatrix reached(const Block& block, Range pixels) const {
        return block.x.band({sliding_.frontier(pixels.begin), sliding_.frontier(pixels.end)});
    }

    /// The patches have the type of x.
    StoredMatrix patches_for(const Block& block, Range pixels) const {
        const int64_t per_word = float_bytes / block.x.element_bytes();
        const int64_t columns = block.reordered.rows;
        return {reinterpret_cast<std::byte*>(block.scratch + patches_),
                block.x.dtype,
                {pixels.size(), patch_stride(columns / per_word) * per_word},
                {columns, 1}};
    }

    StoredMatrix gather(const Block& block, Range pixels) const {
        const StoredMatrix patches = patches_for(block, pixels);
        HWY_DYNAMIC_DISPATCH(gather_patches)(sliding_, pixels, as_words(block.x), as_words(patches));
        return patches;
    }

    /// A GEMM that prefetches what `x_pixels` reach, and the pixels of y that come next.
    void multiply(const Block& block, const StoredMatrix& a, const PackedB& b, bool adds,
                  const StoredMatrix& c, Range x_pixels, Range next) const {
        engine_.multiply(engine_.packed_a(a, block.scratch + packed_a_), b, adds ? c : StoredMatrix{}, c,
                         {.next = {reached(block, x_pixels).footprint(), block.y.band(next).footprint()}});
    }

    void forward(const Block& block, Range pixels) const {
        const PackedB weights = engine_.packed_b(reorder_weights(block), block.scratch + packed_b_);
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
        const PackedB weights =
            engine_.packed_b(reorder_weights(block).transposed(), block.scratch + packed_b_);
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
                     engine_.packed_b(block.y.band(few), block.scratch + packed_b_), few.begin > pixels.begin,
                     stored(block.reordered), next, next);
        }
        for_each_tap(block, std::mem_fn(&StoredMatrix::write));
        transpose_copy(transposed_weights(block).transposed(), block.weights);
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
    int64_t packed_b_ = 0;
    int64_t patches_ = 0;
    int64_t packed_a_ = 0;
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
