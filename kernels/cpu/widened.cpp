#include <algorithm>
#include <utility>

#include "kernels/cpu/kernels.h"
#include "kernels/cpu/matrix.h"

namespace ortrain::cpu {
namespace {

/// What each thread's share of the widened operands should take, to stay in the last-level cache.
constexpr int64_t piece_bytes = 3 << 20;

/// The weights of a convolution, or their gradient, counting outputs after inputs. Else -1.
int weights_of(const Kernel& kernel) {
    const auto* conv = std::get_if<kernel::Conv>(&kernel.kind);
    return !conv ? -1 : conv->pass == kernel::Conv::Pass::WeightGradient ? 2 : 1;
}

/// fp16 and bf16 may stand in for float32 in a Map, so this needs no Cast.
Kernel conversion(const View& from, const View& to) {
    return {kernel::Map{{Instruction::load(DType::F32, 0)}, {{0}}}, {from}, {to}};
}

std::vector<View> operands_of(const Kernel& kernel) {
    std::vector<View> views = kernel.inputs;
    views.insert(views.end(), kernel.outputs.begin(), kernel.outputs.end());
    return views;
}

bool needs_copy(const View& view, bool takes_bf16) {
    return view.dtype == DType::F16 || (view.dtype == DType::BF16 && !takes_bf16);
}

/// Runs a kernel on a few examples at a time, with float32 copies of the fp16 and bf16 operands that it does
/// not take.
class WidenedKernel final : public PreparedKernel {
public:
    WidenedKernel(const Kernel& kernel, int threads, const Prepare& prepare, const Bf16Operands& takes)
        : inputs_(std::ssize(kernel.inputs)), weights_(weights_of(kernel)), takes_(takes) {
        std::vector<View> views = operands_of(kernel);
        // A pool's indices count through the whole batch.
        if (is_float(views.back().dtype)) choose_pieces(views, threads);
        for (View& view : views) view = add_operand(view, threads);
        if (sums_pieces()) total_ = take(views.back().size());

        const auto outputs = views.begin() + inputs_;
        inner_ =
            prepare({kernel.kind, {views.begin(), outputs}, {outputs, views.end()}, kernel.origin}, threads);
        scratch_bytes_ = std::max(scratch_bytes_, inner_->needs().workspace_bytes);
    }

    KernelNeeds needs() const override { return {copy_bytes_ + scratch_bytes_}; }

    void run(const Operands& operands) override {
        for (int64_t piece = 0; piece < pieces_; ++piece) run_piece(operands, piece);
    }

private:
    struct Operand {
        int64_t size = 0;        ///< of a piece
        int64_t piece_step = 0;  ///< in bytes
        int64_t copy = -1;       ///< where it is in the workspace, if anywhere
        std::unique_ptr<PreparedKernel> convert;
    };

    bool sums_pieces() const { return weights_ == inputs_ && pieces_ > 1; }

    void choose_pieces(const std::vector<View>& views, int threads) {
        const int64_t examples = views[0].shape[0];
        int64_t bytes = 0;
        for (int i = 0; i < std::ssize(views); ++i) {
            if (i != weights_ && needs_copy(views[i], takes_[i])) bytes += float_bytes * views[i].size();
        }
        pieces_ = std::clamp<int64_t>(divide_up(bytes, piece_bytes * threads), 1, examples);
        while (examples % pieces_ != 0) ++pieces_;
    }

    int64_t take(int64_t floats) {
        return std::exchange(copy_bytes_, copy_bytes_ + align_up(floats * float_bytes, cache_line));
    }

    /// Returns the view that the inner kernel gets.
    View add_operand(View view, int threads) {
        const int index = static_cast<int>(operands_.size());
        Operand& operand = operands_.emplace_back();
        if (index != weights_) {
            view.shape[0] /= pieces_;
            operand.piece_step = view.shape[0] * view.strides[0] * size_of(view.dtype);
        }
        operand.size = view.size();
        if (!needs_copy(view, takes_[index]) && (index != weights_ || !sums_pieces())) return view;

        View copy = view;
        copy.dtype = DType::F32;
        operand.copy = take(operand.size);
        operand.convert =
            prepare_map(index < inputs_ ? conversion(view, copy) : conversion(copy, view), threads);
        scratch_bytes_ = std::max(scratch_bytes_, operand.convert->needs().workspace_bytes);
        return copy;
    }

    void run_piece(const Operands& given, int64_t piece) const {
        std::byte* const scratch = given.workspace + copy_bytes_;
        const auto convert = [&](int i, const std::byte* from, std::byte* to) {
            operands_[i].convert->run({{&from, 1}, {&to, 1}, scratch});
        };
        const auto stored = [&](int i) {
            return (i < inputs_ ? const_cast<std::byte*>(given.inputs[i]) : given.outputs[i - inputs_]) +
                   piece * operands_[i].piece_step;
        };
        const int count = static_cast<int>(operands_.size());
        std::array<std::byte*, most_operands> places{};
        for (int i = 0; i < count; ++i) {
            const Operand& operand = operands_[i];
            places[i] = operand.convert ? given.workspace + operand.copy : stored(i);
            if (i < inputs_ && operand.convert && (piece == 0 || operand.piece_step != 0))
                convert(i, stored(i), places[i]);
        }
        inner_->run(
            {std::span(places).first(inputs_), std::span(places).subspan(inputs_, count - inputs_), scratch});
        if (sums_pieces()) {
            float* total = as_floats(given.workspace + total_);
            if (piece == 0) std::fill_n(total, operands_.back().size, 0.0F);
            add_floats(as_floats(std::exchange(places[weights_], given.workspace + total_)),
                       operands_.back().size, total);
            if (piece + 1 < pieces_) return;
        }
        for (int i = inputs_; i < count; ++i) {
            if (operands_[i].convert) convert(i, places[i], stored(i));
        }
    }

    static constexpr int most_operands = 3;

    int inputs_;
    int weights_;
    Bf16Operands takes_;
    int64_t pieces_ = 1;
    std::vector<Operand> operands_;
    std::unique_ptr<PreparedKernel> inner_;

    // The workspace has the copies, among them the weight gradient's total, and then the kernels' own
    // scratch.
    int64_t total_ = 0;
    int64_t copy_bytes_ = 0;
    int64_t scratch_bytes_ = 0;
};

}  // namespace

std::unique_ptr<PreparedKernel> prepare_widened(const Kernel& kernel, int threads, const Prepare& prepare,
                                                const Bf16Operands& takes) {
    const std::vector<View> views = operands_of(kernel);
    for (size_t i = 0; i < views.size(); ++i) {
        if (needs_copy(views[i], takes[i]))
            return std::make_unique<WidenedKernel>(kernel, threads, prepare, takes);
    }
    return prepare(kernel, threads);
}

}  // namespace ortrain::cpu
