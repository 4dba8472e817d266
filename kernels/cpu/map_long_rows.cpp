#include "kernels/cpu/map_long_rows.h"

#include <algorithm>

#include "kernels/cpu/map_tiling.h"
#include "kernels/cpu/tile.h"
#include "kernels/reference/rules.h"

// Rows can be joined once every operand walks them as one. A small operand that does not, such as a scale for
// each channel, gets a stand-in that does: an input is repeated into it first, and totals are gathered from
// it afterwards.
namespace ortrain::cpu {
namespace {

constexpr int64_t fewest_elements = 8 << 10;
constexpr int64_t longest_row = 2048;

/// The Map has at least this many elements for each of a stand-in's.
constexpr int64_t least_reuse = 16;

/// How many rows make a good one. 1 if they are good as they are, or no number would help.
int64_t rows_to_join(int64_t rows, int64_t columns) {
    const auto is_good = [](int64_t length) {
        return length % block_columns == 0 && length >= 2 * block_columns;
    };
    for (int64_t count = 1; count <= rows && count * columns <= longest_row; ++count) {
        if (count == rows || (rows % count == 0 && is_good(count * columns))) return count;
    }
    return 1;
}

bool walks_rows_as_one(const View& view) {
    return view.strides.end()[-2] == view.shape.back() * view.strides.back();
}

/// Without its repeats, other than those within a joined row.
View compact(View view) {
    for (int axis = 0; axis < view.rank() - 2; ++axis) {
        if (view.strides[axis] == 0) view.shape[axis] = 1;
    }
    return view;
}

class LongRows final : public PreparedKernel {
public:
    /// The views are the kernel's inputs and outputs, and their last two axes are to become one.
    LongRows(Kernel kernel, std::vector<View> views, int threads, const Prepare& prepare)
        : in_place_(reference::map_in_place(kernel)) {
        const auto& results = std::get<kernel::Map>(kernel.kind).results;
        const int inputs = static_cast<int>(kernel.inputs.size());
        for (int i = 0; i < std::ssize(views); ++i) {
            if (walks_rows_as_one(views[i])) continue;
            const View own = compact(views[i]);
            const View stand_in = dense_view(own.buffer, own.dtype, own.shape, row_major_order(own.rank()));
            const Expression load{Instruction::load(own.dtype, 0)};
            if (i < inputs) {
                add(inputs_, i, own, prepare({kernel::Map{load, {{0}}}, {own}, {stand_in}}, 1));
            } else {
                const kernel::Map gather{load, {{0, results[i - inputs].combine}}};
                add(totals_, i - inputs, own, prepare({gather, {stand_in}, {own}}, 1));
            }
            views[i] = broadcast(stand_in, views[i].shape);
        }
        kernel.inputs.assign(views.begin(), views.begin() + inputs);
        kernel.outputs.assign(views.begin() + inputs, views.end());
        map_ = prepare(kernel, threads);
        inner_bytes_ = std::max(inner_bytes_, map_->needs().workspace_bytes);
    }

    KernelNeeds needs() const override { return {stand_in_bytes_ + inner_bytes_, in_place_}; }

    void run(const Operands& operands) override {
        std::vector inputs(operands.inputs.begin(), operands.inputs.end());
        std::vector outputs(operands.outputs.begin(), operands.outputs.end());
        std::byte* const inner = operands.workspace + stand_in_bytes_;
        for (const auto& [operand, offset, transfer] : inputs_) {
            std::byte* const stand_in = operands.workspace + offset;
            transfer->run({operands.inputs.subspan(operand, 1), {&stand_in, 1}, inner});
            inputs[operand] = stand_in;
        }
        for (const StandIn& total : totals_) outputs[total.operand] = operands.workspace + total.offset;
        map_->run({inputs, outputs, inner});
        for (const auto& [operand, offset, transfer] : totals_) {
            const std::byte* const stand_in = outputs[operand];
            transfer->run({{&stand_in, 1}, operands.outputs.subspan(operand, 1), inner});
        }
    }

private:
    struct StandIn {
        int operand;
        int64_t offset;  ///< in the workspace
        std::unique_ptr<PreparedKernel> transfer;
    };

    void add(std::vector<StandIn>& list, int operand, const View& own,
             std::unique_ptr<PreparedKernel> transfer) {
        inner_bytes_ = std::max(inner_bytes_, transfer->needs().workspace_bytes);
        list.push_back({operand, stand_in_bytes_, std::move(transfer)});
        stand_in_bytes_ += align_up(own.size() * size_of(own.dtype), cache_line);
    }

    std::vector<KernelNeeds::InPlace> in_place_;
    std::vector<StandIn> inputs_;
    std::vector<StandIn> totals_;
    std::unique_ptr<PreparedKernel> map_;
    int64_t stand_in_bytes_ = 0;
    int64_t inner_bytes_ = 0;  ///< the workspace of the Maps, after the stand-ins
};

}  // namespace

std::unique_ptr<PreparedKernel> prepare_with_long_rows(const Kernel& kernel, int threads,
                                                       const Prepare& prepare) {
    std::vector<View> views = views_by_strides(kernel);
    Extents shape = views[0].shape;
    if (shape.size() < 2 || element_count(shape) < fewest_elements) return nullptr;
    const int64_t count = rows_to_join(shape.end()[-2], shape.back());
    if (count == 1) return nullptr;

    shape.end()[-2] /= count;
    shape.insert(shape.end() - 1, count);
    for (size_t i = 0; i < views.size(); ++i) {
        View& view = views[i] = reshaped(views[i], shape).value();
        if (walks_rows_as_one(view)) continue;
        const bool rounds_totals = i >= kernel.inputs.size() && view.dtype != DType::F32;
        if (rounds_totals || least_reuse * compact(view).size() > view.size()) return nullptr;
    }
    return std::make_unique<LongRows>(kernel, std::move(views), threads, prepare);
}

}  // namespace ortrain::cpu
