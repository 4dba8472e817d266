#include "kernels/cpu/along_axis.h"

#include <algorithm>
#include <numeric>
#include <span>
#include <type_traits>

#include "kernels/cpu/threads.h"
#include "kernels/cpu/tile.h"
#include "kernels/reference/scalar.h"

namespace ortrain::cpu {
namespace {

using reference::Scalar;

/// A lane as the reference's formulas take it. Their tests of the type fold away for floats.
template <class Lane>
struct Lanes {
    DType stored;

    DType dtype() const { return std::is_integral_v<Lane> ? stored : DType::F64; }

    static Scalar widened(Lane lane) {
        if constexpr (std::is_integral_v<Lane>) {
            return {.integer = lane};
        } else {
            return {.number = lane};
        }
    }

    static Lane narrowed(Scalar scalar) {
        return std::is_integral_v<Lane> ? static_cast<Lane>(scalar.integer)
                                        : static_cast<Lane>(scalar.number);
    }
};

/// Where the lines of a view lie.
class Lines {
public:
    explicit Lines(const View& view)
        : inner_(view.shape[2]),
          outer_step_(view.strides[0] * size_of(view.dtype)),
          step_(view.strides[1] * size_of(view.dtype)),
          inner_step_(view.strides[2] * size_of(view.dtype)) {}

    Tile at(const std::byte* data, int64_t line) const {
        return {const_cast<std::byte*>(data) + line / inner_ * outer_step_ + line % inner_ * inner_step_, 0,
                step_};
    }

private:
    int64_t inner_;
    int64_t outer_step_;
    int64_t step_;
    int64_t inner_step_;
};

/// Loads each line into its thread's workspace, which has `spare_each` more bytes for each element.
template <class Lane>
class LineKernel : public PreparedKernel {
public:
    LineKernel(const Kernel& kernel, int threads, int64_t spare_each)
        : length_(kernel.inputs[0].shape[1]),
          from_(kernel.inputs[0]),
          to_(kernel.outputs[0]),
          load_(VectorLoops::best().load(kernel.inputs[0].dtype)),
          team_(threads, kernel.inputs[0].size() / length_, 32.0 * kernel.inputs[0].size()),
          line_bytes_(checked_multiply(align_up(length_, block_columns), sizeof(Lane))),
          part_bytes_(line_bytes_ + checked_multiply(align_up(length_, block_columns), spare_each)) {}

    KernelNeeds needs() const override { return {checked_multiply(team_.parts(), part_bytes_)}; }

    void run(const Operands& operands) final {
        team_.run([&](int part, Range lines) {
            const Tile lanes{operands.workspace + part * part_bytes_, 0, sizeof(Lane)};
            for (int64_t line = lines.begin; line < lines.end; ++line) {
                load_({lanes, {from_.at(operands.inputs[0], line)}, 1, length_});
                finish(std::span(lanes.at<Lane>(0, 0), length_), lanes.data + line_bytes_,
                       to_.at(operands.outputs[0], line));
            }
        });
    }

private:
    virtual void finish(std::span<Lane> line, std::byte* spare, Tile result) const = 0;

    int64_t length_;
    Lines from_;
    Lines to_;
    TileLoop load_;
    Team team_;
    int64_t line_bytes_;
    int64_t part_bytes_;
};

/// The running total keeps 64 bits.
template <class Lane>
class CumulateKernel final : public LineKernel<Lane> {
public:
    CumulateKernel(const Kernel& kernel, int threads)
        : LineKernel<Lane>(kernel, threads, 0),
          lanes_{kernel.inputs[0].dtype},
          combine_(std::get<kernel::Cumulate>(kernel.kind).combine),
          identity_(reference::identity(combine_, lanes_.dtype())),
          store_(VectorLoops::best().store(lanes_.stored)) {}

    KernelNeeds needs() const override { return {LineKernel<Lane>::needs().workspace_bytes, {{0, 0}}}; }

private:
    void finish(std::span<Lane> line, std::byte* /*spare*/, Tile result) const override {
        Scalar total = identity_;
        for (Lane& lane : line) {
            const Scalar next = lanes_.widened(lane);
            total = combine_ == Combine::Sum ? total + next
                                             : reference::combined(combine_, lanes_.dtype(), total, next);
            lane = lanes_.narrowed(total);
        }
        store_({result,
                {Tile{reinterpret_cast<std::byte*>(line.data()), 0, sizeof(Lane)}},
                1,
                std::ssize(line)});
    }

    Lanes<Lane> lanes_;
    Combine combine_;
    Scalar identity_;
    TileLoop store_;
};

template <class Lane>
class TopKKernel final : public LineKernel<Lane> {
public:
    TopKKernel(const Kernel& kernel, int threads)
        : LineKernel<Lane>(kernel, threads, sizeof(int64_t)),
          lanes_{kernel.inputs[0].dtype},
          k_(kernel.outputs[0].shape[1]),
          largest_(std::get<kernel::TopK>(kernel.kind).largest) {}

private:
    void finish(std::span<Lane> line, std::byte* spare, Tile result) const override {
        const auto beats = [&](int64_t i, int64_t j) {
            if (!largest_) std::swap(i, j);
            return reference::ranks_above(lanes_.dtype(), lanes_.widened(line[i]), lanes_.widened(line[j]));
        };
        const std::span order(reinterpret_cast<int64_t*>(spare), line.size());
        std::iota(order.begin(), order.end(), 0);
        std::partial_sort(order.begin(), order.begin() + k_, order.end(),
                          [&](int64_t i, int64_t j) { return i < j ? !beats(j, i) : beats(i, j); });
        for (int64_t i = 0; i < k_; ++i) *result.at<int64_t>(0, i) = order[i];
    }

    Lanes<Lane> lanes_;
    int64_t k_;
    bool largest_;
};

template <template <class> class Typed>
std::unique_ptr<PreparedKernel> prepare_for_lanes(const Kernel& kernel, int threads) {
    const DType dtype = kernel.inputs[0].dtype;
    if (has_float_lanes(dtype)) return std::make_unique<Typed<float>>(kernel, threads);
    if (dtype == DType::F64) return std::make_unique<Typed<double>>(kernel, threads);
    return std::make_unique<Typed<int64_t>>(kernel, threads);
}

}  // namespace

std::unique_ptr<PreparedKernel> prepare_cumulate(const Kernel& kernel, int threads) {
    return prepare_for_lanes<CumulateKernel>(kernel, threads);
}

std::unique_ptr<PreparedKernel> prepare_top_k(const Kernel& kernel, int threads) {
    return prepare_for_lanes<TopKKernel>(kernel, threads);
}

}  // namespace ortrain::cpu
