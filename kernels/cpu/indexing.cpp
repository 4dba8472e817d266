#include <algorithm>
#include <cstring>
#include <optional>

#include "kernels/cpu/kernels.h"
#include "kernels/cpu/threads.h"
#include "kernels/cpu/tile.h"
#include "kernels/reference/rules.h"

// Gather and Scatter. Both move lines: the `inner` elements at one place of [outer, n, inner].
namespace ortrain::cpu {
namespace {

/// Finding a line costs about as much as this many operations on single elements.
constexpr double line_work = 32;

double work_of(const View& moved) {
    return moved.shape[0] * moved.shape[1] * (line_work + 4.0 * moved.shape[2]);
}

/// Input 1 of either kind. All of it is checked first, as a thread cannot throw.
class Indices {
public:
    Indices(const Kernel& kernel, const Operands& operands)
        : data_(reinterpret_cast<const int64_t*>(operands.inputs[1])),
          stride_(kernel.inputs[1].strides[0]),
          extent_(kernel.inputs[0].shape[1]) {
        for (int64_t i = 0; i < kernel.inputs[1].shape[0]; ++i) {
            reference::resolve_index(kernel, data_[i * stride_], extent_);
        }
    }

    int64_t operator[](int64_t i) const {
        const int64_t index = data_[i * stride_];
        return index < 0 ? index + extent_ : index;
    }

private:
    const int64_t* data_;
    int64_t stride_;
    int64_t extent_;
};

/// Combines one line into another by way of registers, as a Map would.
class LineCombiner {
public:
    LineCombiner(Combine combine, DType dtype)
        : operation_{op_of(combine), dtype, dtype},
          load_(VectorLoops::best().load(dtype)),
          apply_(VectorLoops::best().apply(operation_)),
          store_(VectorLoops::best().store(dtype)) {}

    void operator()(Tile from, Tile to, int64_t length) const {
        constexpr int64_t most_columns = 256;
        alignas(splat_bytes) std::array<std::array<std::byte, most_columns * total_bytes>, 2> lanes;
        const Tile total{lanes[0].data(), 0, lane_bytes(operation_.to)};
        const Tile update{lanes[1].data(), 0, lane_bytes(operation_.to)};
        for (; length > 0; length -= most_columns) {
            const int64_t columns = std::min(length, most_columns);
            load_({total, {to}, 1, columns});
            load_({update, {from}, 1, columns});
            apply_({total, {total, update}, 1, columns, operation_});
            store_({to, {total}, 1, columns});
            from.data += columns * from.column_step;
            to.data += columns * to.column_step;
        }
    }

private:
    Operation operation_;
    TileLoop load_;
    TileLoop apply_;
    TileLoop store_;
};

/// Copies or combines the lines of one view into those of another.
class LineMover {
public:
    LineMover(const View& from, const View& to, Combine combine)
        : from_(steps_of(from)),
          to_(steps_of(to)),
          length_(to.shape[2]),
          dtype_(to.dtype),
          combine_(combine),
          is_contiguous_(length_ == 1 || (from.strides[2] == 1 && to.strides[2] == 1)) {
        if (combine != Combine::Replace) combiner_.emplace(combine, dtype_);
    }

    /// Calls `loop(move)`, in which `move(outer, source, target)` moves one line. Lines are often too short
    /// to be worth a call each, so the loop is compiled for each way of moving them.
    void with_move(const std::byte* from, std::byte* to, const auto& loop) const {
        const auto by = [&](const auto& method) {
            loop([=, read = from_, written = to_](int64_t outer, int64_t source, int64_t target) {
                method(Tile{const_cast<std::byte*>(from) + outer * read[0] + source * read[1], 0, read[2]},
                       Tile{to + outer * written[0] + target * written[1], 0, written[2]});
            });
        };
        const int64_t length = length_;
        const int64_t bytes = length * size_of(dtype_);
        if (is_contiguous_ && combine_ == Combine::Sum && dtype_ == DType::F32) {
            by([=](Tile line, Tile into) { add_floats(line.at<float>(0, 0), into.at<float>(0, 0), length); });
        } else if (combiner_) {
            by([&](Tile line, Tile into) { (*combiner_)(line, into, length); });
        } else if (is_contiguous_ && bytes == float_bytes) {
            by([](Tile line, Tile into) { std::memcpy(into.data, line.data, float_bytes); });
        } else if (is_contiguous_) {
            by([=](Tile line, Tile into) { std::memcpy(into.data, line.data, bytes); });
        } else {
            by([=, copy = scalar_copy(dtype_)](Tile line, Tile into) { copy({into, {line}, 1, length}); });
        }
    }

private:
    using Steps = std::array<int64_t, 3>;

    static Steps steps_of(const View& view) {
        const int64_t bytes = size_of(view.dtype);
        return {view.strides[0] * bytes, view.strides[1] * bytes, view.strides[2] * bytes};
    }

    static void add_floats(const float* source, float* target, int64_t count) {
#pragma omp simd
        for (int64_t i = 0; i < count; ++i) target[i] += source[i];
    }

    Steps from_;
    Steps to_;
    int64_t length_;
    DType dtype_;
    Combine combine_;
    bool is_contiguous_;
    std::optional<LineCombiner> combiner_;
};

class GatherKernel final : public PreparedKernel {
public:
    GatherKernel(const Kernel& kernel, int threads)
        : kernel_(kernel),
          mover_(kernel.inputs[0], kernel.outputs[0], Combine::Replace),
          team_(threads, kernel.outputs[0].shape[0] * kernel.outputs[0].shape[1],
                work_of(kernel.outputs[0])) {}

    KernelNeeds needs() const override { return {}; }

    void run(const Operands& operands) override {
        const Indices indices(kernel_, operands);
        const int64_t m = kernel_.outputs[0].shape[1];
        team_.run([&](int, Range lines) {
            mover_.with_move(operands.inputs[0], operands.outputs[0], [=](const auto move) {
                for (int64_t outer = lines.begin / m; outer * m < lines.end; ++outer) {
                    const Range own = lines.shifted(-outer * m);
                    for (int64_t i = std::max<int64_t>(own.begin, 0); i < std::min(own.end, m); ++i)
                        move(outer, indices[i], i);
                }
            });
        });
    }

private:
    Kernel kernel_;
    LineMover mover_;
    Team team_;
};

/// Each thread owns a range of the output's lines, and takes the updates to those in their order.
class ScatterKernel final : public PreparedKernel {
public:
    ScatterKernel(const Kernel& kernel, int threads)
        : kernel_(kernel),
          mover_(kernel.inputs[2], kernel.outputs[0], std::get<kernel::Scatter>(kernel.kind).combine),
          team_(threads, kernel.outputs[0].shape[0] * kernel.outputs[0].shape[1], work_of(kernel.inputs[2])) {
        const kernel::Map copy{{Instruction::load(kernel.outputs[0].dtype, 0)}, {{0}}};
        copy_base_ = prepare_map({copy, {kernel.inputs[0]}, kernel.outputs}, threads);
    }

    KernelNeeds needs() const override { return {copy_base_->needs().workspace_bytes, {{0, 0}}}; }

    void run(const Operands& operands) override {
        const Indices indices(kernel_, operands);
        if (operands.inputs[0] != operands.outputs[0]) {
            copy_base_->run({operands.inputs.first(1), operands.outputs, operands.workspace});
        }
        const int64_t n = kernel_.outputs[0].shape[1];
        const int64_t m = kernel_.inputs[2].shape[1];
        team_.run([&](int, Range lines) {
            mover_.with_move(operands.inputs[2], operands.outputs[0], [=](const auto move) {
                for (int64_t outer = lines.begin / n; outer * n < lines.end; ++outer) {
                    const Range own = lines.shifted(-outer * n);
                    for (int64_t i = 0; i < m; ++i) {
                        if (const int64_t line = indices[i]; line >= own.begin && line < own.end)
                            move(outer, i, line);
                    }
                }
            });
        });
    }

private:
    Kernel kernel_;
    LineMover mover_;
    Team team_;
    std::unique_ptr<PreparedKernel> copy_base_;
};

}  // namespace

std::unique_ptr<PreparedKernel> prepare_gather(const Kernel& kernel, int threads) {
    return std::make_unique<GatherKernel>(kernel, threads);
}

std::unique_ptr<PreparedKernel> prepare_scatter(const Kernel& kernel, int threads) {
    return std::make_unique<ScatterKernel>(kernel, threads);
}

}  // namespace ortrain::cpu
