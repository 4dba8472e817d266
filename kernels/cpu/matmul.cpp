#include <limits>
#include <utility>

#include "kernels/cpu/blocked_product.h"
#include "kernels/cpu/kernels.h"
#include "kernels/cpu/threads.h"

// Shares a batch of products among threads, and leaves out the lines that need no work.
namespace ortrain::cpu {
namespace {

using Skip = kernel::MatMul::Skip;

/// Of either sign. Most rows that are not give themselves away in their first elements.
template <class Bits>
bool is_zero(const std::byte* row, int64_t count) {
    const auto* elements = reinterpret_cast<const Bits*>(row);
    const Range first = Range{0, count}.first(32);
    for (const Range some : {first, Range{first.end, count}}) {
        Bits any = 0;
#pragma omp simd reduction(| : any)
        for (int64_t i = some.begin; i < some.end; ++i) any |= elements[i];
        if (static_cast<Bits>(any << 1) != 0) return false;
    }
    return true;
}

/// Into how many shares each axis of a product is cut.
struct Cuts {
    int64_t rows = 1;
    int64_t columns = 1;
    int64_t depth = 1;

    double cost = std::numeric_limits<double>::infinity();  ///< of the largest share, in multiply-adds

    int64_t shares() const { return rows * columns * depth; }
};

/// The cuts that leave the least to the busiest thread.
Cuts choose_cuts(const Product& product, int64_t shares) {
    // What it costs to move one element of each matrix, in multiply-adds.
    constexpr double reading = 16;
    constexpr double packing = 32;
    constexpr double joining = 96;
    constexpr double columns_in_a_pass = 128;
    Cuts best;

    // Partial sums are added to the result itself, which takes float32.
    for (int64_t depth = 1; depth <= (product.c.is_plain() ? shares : 1); ++depth) {
        for (int64_t rows = 1; rows * depth <= shares; ++rows) {
            if (shares % (rows * depth) != 0) continue;
            Cuts cuts{rows, shares / (rows * depth), depth};
            const double m = Range{0, product.rows()}.share(0, cuts.rows, strip_rows / 3).size();
            const double n =
                align_up(Range{0, product.columns()}.share(0, cuts.columns, tile_columns).size(), 16);
            const double k = divide_up(product.depth(), depth);
            const double passes = std::max(n / columns_in_a_pass, 1.0);
            cuts.cost =
                m * n * k + reading * m * k * passes + packing * k * n + joining * m * n * (depth - 1);
            if (cuts.cost < best.cost && depth <= product.depth()) best = cuts;
        }
    }
    return best;
}

/// As many turns for each thread as add next to no work.
Cuts cuts_with_turns(const Product& product, int64_t shares, int64_t most_turns) {
    const Cuts fewest = choose_cuts(product, shares);
    for (int64_t turns = most_turns; turns > 1; --turns) {
        const Cuts cuts = choose_cuts(product, shares * turns);
        if (cuts.depth <= fewest.depth && turns * cuts.cost <= 1.02 * fewest.cost) return cuts;
    }
    return fewest;
}

class MatMulKernel final : public PreparedKernel {
public:
    MatMulKernel(const Kernel& kernel, int threads)
        : kernel_(kernel),
          matmul_(std::get<kernel::MatMul>(kernel.kind)),
          layout_{StoredMatrix::of(kernel.inputs[0]), StoredMatrix::of(kernel.inputs[1]),
                  matmul_.adds ? StoredMatrix::of(kernel.inputs[2]) : StoredMatrix{},
                  StoredMatrix::of(kernel.outputs[0])},
          items_(kernel.outputs[0].size() / (layout_.rows() * layout_.columns())) {
        const int64_t some_picks = 0;
        const Product product = oriented(skips() ? picking(&some_picks, lines()) : layout_);
        const double work = multiply_add_work * kernel.outputs[0].size() * product.depth();
        const int64_t shares = Team::shares_of_each(threads, items_, work);
        cuts_ = cuts_with_turns(product, shares, Team::turns_for(threads, items_ * shares, work));
        team_ = Team(threads, items_ * cuts_.shares(), work);
        blocked_ = BlockedProduct(share_of(product, 0), matmul_.adds);
    }

    KernelNeeds needs() const override {
        KernelNeeds needs{picks_offset() + (skips() ? lines() * size_of(DType::I64) : 0)};
        if (matmul_.adds) needs.in_place = {{2, 0}};
        return needs;
    }

    void run(const Operands& operands) override {
        auto* const picks = reinterpret_cast<int64_t*>(operands.workspace + picks_offset());
        const int64_t needed = skips() ? sort_lines(operands, picks) : lines();
        // Leaving out just a few would cost more than it saves.
        if (8 * needed > 7 * lines()) return compute(layout_, operands);

        compute(picking(picks, needed), operands);
        if (matmul_.skip == Skip::ZeroTerms || (matmul_.adds && operands.inputs[2] == operands.outputs[0]))
            return;
        const Product rest = picking(picks + needed, lines() - needed);
        compute(rest.block({0, rest.rows()}, {}, {0, rest.columns()}), operands);
    }

private:
    bool skips() const { return matmul_.skip != Skip::Nothing; }

    /// How many rows or terms there are to choose from.
    int64_t lines() const { return matmul_.skip == Skip::ZeroTerms ? layout_.depth() : layout_.rows(); }

    bool is_needed(const Operands& operands, int64_t line) const {
        const size_t input = matmul_.skip == Skip::ZeroRows    ? 0
                             : matmul_.skip == Skip::ZeroTerms ? 1
                                                               : kernel_.inputs.size() - 1;
        const View& view = kernel_.inputs[input];
        const std::byte* row = operands.inputs[input] + line * view.strides[0] * size_of(view.dtype);
        if (matmul_.skip == Skip::UnwantedRows) return *row != std::byte{0};
        return !(view.dtype == DType::F32 ? is_zero<uint32_t> : is_zero<uint16_t>)(row, view.shape[1]);
    }

    /// Lists the lines that are needed, and then the others. Returns how many are.
    int64_t sort_lines(const Operands& operands, int64_t* picks) const {
        int64_t needed = 0;
        int64_t* rest = picks + lines();
        for (int64_t line = 0; line < lines(); ++line)
            (is_needed(operands, line) ? picks[needed++] : *--rest) = line;
        return needed;
    }

    Product picking(const int64_t* picks, int64_t count) const {
        Product product = layout_;
        const auto pick = [&](auto&... axes) { ((axes = {count, axes.stride, picks}), ...); };
        matmul_.skip == Skip::ZeroTerms ? pick(product.a.columns, product.b.rows)
                                        : pick(product.a.rows, product.addend.rows, product.c.rows);
        return product;
    }

    void compute(const Product& layout, const Operands& operands) const {
        team_.run_balanced([&](int part, Range shares) {
            float* scratch = as_floats(operands.workspace) + part * blocked_.scratch_floats();
            Product next = share(layout, operands, shares.begin);
            for (int64_t i = shares.begin + 1; i <= shares.end; ++i) {
                const Product product =
                    std::exchange(next, i < shares.end ? share(layout, operands, i) : Product{});
                if (!product.empty()) blocked_.multiply(product, next, scratch);
            }
        });
        for (int64_t item = 0; item < items_ && cuts_.depth > 1; ++item) {
            const StoredMatrix c = whole(layout, operands, item).c;
            for (int64_t cut = 1; cut < cuts_.depth; ++cut)
                add(partial(operands, item, cut, c).plain(), c.plain());
        }
    }

    // The workspace has each thread's scratch memory, then the partial sums, then the list of lines.
    int64_t partials_offset() const { return float_bytes * team_.parts() * blocked_.scratch_floats(); }
    int64_t picks_offset() const {
        return partials_offset() +
               align_up(float_bytes * (cuts_.depth - 1) * kernel_.outputs[0].size(), cache_line);
    }

    /// Products are written by rows, so one that lies by columns is computed as its transpose.
    static Product oriented(const Product& product) {
        return product.c.columns.stride == 1 ? product : product.transposed();
    }

    Product whole(Product product, const Operands& operands, int64_t item) const {
        const auto place = [&](StoredMatrix& matrix, const std::byte* start, const View& view) {
            matrix.data = const_cast<std::byte*>(start) + matrix_offset(view, item) * size_of(view.dtype);
        };
        place(product.a, operands.inputs[0], kernel_.inputs[0]);
        place(product.b, operands.inputs[1], kernel_.inputs[1]);
        if (matmul_.adds) place(product.addend, operands.inputs[2], kernel_.inputs[2]);
        place(product.c, operands.outputs[0], kernel_.outputs[0]);
        return oriented(product);
    }

    /// Where the sums over a later cut of the depth wait to be added to `c`.
    StoredMatrix partial(const Operands& operands, int64_t item, int64_t cut, const StoredMatrix& c) const {
        const int64_t before = (item * (cuts_.depth - 1) + cut - 1) * c.rows.extent * c.columns.extent;
        return {operands.workspace + partials_offset() + before * float_bytes,
                DType::F32,
                {c.rows.extent, c.columns.extent},
                {c.columns.extent, 1}};
    }

    int64_t depth_cut(int64_t index) const { return index / (cuts_.rows * cuts_.columns) % cuts_.depth; }

    Product share_of(const Product& product, int64_t index) const {
        return product.block(
            Range{0, product.rows()}.share(index / cuts_.columns % cuts_.rows, cuts_.rows, strip_rows / 3),
            Range{0, product.depth()}.share(depth_cut(index), cuts_.depth),
            Range{0, product.columns()}.share(index % cuts_.columns, cuts_.columns, tile_columns));
    }

    Product share(const Product& layout, const Operands& operands, int64_t index) const {
        const int64_t item = index / cuts_.shares();
        Product product = whole(layout, operands, item);
        if (const int64_t cut = depth_cut(index); cut > 0) {
            product.addend = {};
            product.c = partial(operands, item, cut, product.c);
        }
        return share_of(product, index);
    }

    Kernel kernel_;
    kernel::MatMul matmul_;
    Product layout_;  ///< with no addresses
    int64_t items_;
    Cuts cuts_;
    Team team_;
    BlockedProduct blocked_;
};

}  // namespace

std::unique_ptr<PreparedKernel> prepare_matmul(const Kernel& kernel, int threads) {
    return std::make_unique<MatMulKernel>(kernel, threads);
}

}  // namespace ortrain::cpu
