#include <utility>

#include "kernels/cpu/sgemm.h"
#include "kernels/cpu/stored_matrix.h"
#include "kernels/cpu/threads.h"

// The matmul of a recurrent cell: a few rows, times weights that are packed once for all steps.
namespace ortrain::cpu {
namespace {

/// Weights up to this size stay in every core's second-level cache.
constexpr int64_t cached_floats = 96 << 10;

/// A row panel of A this deep stays in the first-level cache.
constexpr int64_t most_depth = 512;

Matrix matrix_of(const View& view, const std::byte* data) {
    StoredMatrix matrix = StoredMatrix::of(view);
    matrix.data = const_cast<std::byte*>(data);
    return matrix.plain();
}

class KeptMatMul final : public PreparedKernel {
public:
    KeptMatMul(const Kernel& kernel, int threads)
        : kernel_(kernel),
          adds_(std::get<kernel::MatMul>(kernel.kind).adds),
          rows_{0, kernel.outputs[0].shape[0]},
          depth_{0, kernel.inputs[1].shape[0]},
          columns_{0, kernel.outputs[0].shape[1]},
          // The cell's Map also shares by rows, so each core then finds its examples in its own cache.
          shares_rows_(depth_.size() * columns_.size() <= cached_floats && rows_.size() >= 8 * threads),
          team_(threads, shares_rows_ ? threads : divide_up(columns_.size(), half_nr),
                multiply_add_work * kernel.outputs[0].size() * depth_.size()) {}

    KernelNeeds needs() const override {
        KernelNeeds needs{.kept_bytes = PackedB::floats_for(depth_.size(), columns_.size()) * float_bytes};
        if (adds_) needs.in_place = {{2, 0}};
        return needs;
    }

    void begin(const Operands& operands) override {
        const Matrix b = matrix_of(kernel_.inputs[1], operands.inputs[1]);
        team_.run([&](int part, Range) {
            const Range own = columns_.share(part, team_.parts(), half_nr);
            if (!own.empty()) pack(b.block(depth_, own), packed(operands).some_columns(own));
        });
    }

    void run(const Operands& operands) override {
        team_.run([&](int part, Range) {
            const Prefetch next = share_of_next_trip(operands, part);
            shares_rows_ ? compute(operands, rows_.share(part, team_.parts()), columns_, next)
                         : compute(operands, rows_, columns_.share(part, team_.parts(), half_nr), next);
        });
    }

private:
    PackedB packed(const Operands& operands) const {
        return {as_floats(operands.kept), depth_.size(), columns_.size()};
    }

    /// A trip is too short for the processor to find its streams by itself.
    Prefetch share_of_next_trip(const Operands& operands, int part) const {
        Prefetch prefetch;
        for (size_t i = 0; i < std::min(prefetch.next.size(), operands.upcoming.size()); ++i) {
            const std::span bytes = operands.upcoming[i];
            if (std::ssize(bytes) > cached_floats * team_.parts()) continue;
            const Matrix lines{as_floats(bytes.data()), std::ssize(bytes) / cache_line, line_floats};
            prefetch.next[i] = lines.band(Range{0, lines.rows}.share(part, team_.parts()));
        }
        return prefetch;
    }

    void compute(const Operands& operands, Range rows, Range columns, Prefetch next) const {
        const Matrix a = matrix_of(kernel_.inputs[0], operands.inputs[0]);
        const Matrix c = matrix_of(kernel_.outputs[0], operands.outputs[0]);
        const int64_t depth = even_piece(depth_.size(), most_depth);
        const int64_t width = align_up(cached_floats / depth, max_nr);
        for (Range j = columns.first(width); !j.empty(); j = columns.after(j)) {
            Matrix addend =
                adds_ ? matrix_of(kernel_.inputs[2], operands.inputs[2]).block(rows, j) : Matrix{};
            for (Range k = depth_.first(depth); !k.empty(); k = depth_.after(k)) {
                multiply(a.block(rows, k), packed(operands).some_columns(j).from_row(k.begin), addend,
                         c.block(rows, j), std::exchange(next, {}));
                addend = c.block(rows, j);
            }
        }
    }

    Kernel kernel_;
    bool adds_;
    Range rows_;
    Range depth_;
    Range columns_;
    bool shares_rows_;
    Team team_;
};

}  // namespace

std::unique_ptr<PreparedKernel> prepare_kept_matmul(const Kernel& kernel, int threads) {
    const View& c = kernel.outputs[0];
    const auto is_float32 = [](const View& view) { return view.dtype == DType::F32; };
    const bool suits = std::get<kernel::MatMul>(kernel.kind).keeps_b && c.rank() == 2 && c.strides[1] == 1 &&
                       is_float32(c) && std::ranges::all_of(kernel.inputs, is_float32);
    return suits ? std::make_unique<KeptMatMul>(kernel, threads) : nullptr;
}

}  // namespace ortrain::cpu
