#include <limits>
#include <utility>

#include "kernels/cpu/blocked_gemm.h"
#include "kernels/cpu/kernels.h"
#include "kernels/cpu/threads.h"

// Shares a batch of GEMMs among threads, and leaves out the lines that need no work.
namespace ortrain::cpu {
namespace {

using Skip = kernel::MatMul::Skip;

/// Whether a row is all zeros, of either sign. Most other rows give themselves away in their first elements.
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

/// Into how many shares each axis of a GEMM is cut.
struct Cuts {
    int64_t rows = 1;
    int64_t columns = 1;
    int64_t depth = 1;

    double cost = std::numeric_limits<double>::infinity();  ///< of the largest share, in multiply-adds

    int64_t shares() const { return rows * columns * depth; }
};

/// The cuts that leave the least to the busiest thread.
Cuts choose_cuts(const Gemm& gemm, int64_t shares) {
    // What it costs to move one element of each matrix, in multiply-adds.
    constexpr double reading = 16;
    constexpr double packing = 32;
    constexpr double joining = 96;
    constexpr double columns_in_a_pass = 128;
    Cuts best;

    // Partial sums are added to the result itself, which takes float32.
    for (int64_t depth = 1; depth <= (gemm.c.is_plain() ? shares : 1); ++depth) {
        for (int64_t rows = 1; rows * depth <= shares; ++rows) {
            if (shares % (rows * depth) != 0) continue;
            Cuts cuts{rows, shares / (rows * depth), depth};
            const double m = Range{0, gemm.rows()}.share(0, cuts.rows, max_mr / 3).size();
            const double n = align_up(Range{0, gemm.columns()}.share(0, cuts.columns, half_nr).size(), 16);
            const double k = divide_up(gemm.depth(), depth);
            const double passes = std::max(n / columns_in_a_pass, 1.0);
            cuts.cost =
                m * n * k + reading * m * k * passes + packing * k * n + joining * m * n * (depth - 1);
            if (cuts.cost < best.cost && depth <= gemm.depth()) best = cuts;
        }
    }
    return best;
}

/// As many pieces for each thread as add next to no work.
Cuts balanced_cuts(const Gemm& gemm, int64_t shares, int64_t most_pieces) {
    const Cuts fewest = choose_cuts(gemm, shares);
    for (int64_t pieces = most_pieces; pieces > 1; --pieces) {
        const Cuts cuts = choose_cuts(gemm, shares * pieces);
        if (cuts.depth <= fewest.depth && pieces * cuts.cost <= 1.02 * fewest.cost) return cuts;
    }
    return fewest;
}

/// Some of the rows or terms that a MatMul may skip. A run of them needs no list, and is read where it lies.
struct Lines {
    Range run;
    const int64_t* picks = nullptr;

    /// From a rising list.
    static Lines of(std::span<const int64_t> list) {
        const int64_t count = std::ssize(list);
        if (count == 0) return {};
        return list.back() - list.front() < count ? Lines{{list.front(), list.back() + 1}}
                                                  : Lines{{0, count}, list.data()};
    }
};

/// How B lies or, where it is quantized, how its blocks will.
StoredMatrix b_of(const Kernel& kernel, const kernel::MatMul& matmul) {
    if (!matmul.quantization) return StoredMatrix::of(kernel.inputs[1]);
    const StoredMatrix b =
        StoredMatrix::of(Matrix{nullptr, kernel.inputs[1].shape[0], matmul.quantization->columns});
    return matmul.transposes_codes ? b.transposed() : b;
}

class MatMulKernel final : public PreparedKernel {
public:
    MatMulKernel(const Kernel& kernel, int threads)
        : kernel_(kernel),
          matmul_(std::get<kernel::MatMul>(kernel.kind)),
          layout_{StoredMatrix::of(kernel.inputs[0]),
                  b_of(kernel, matmul_),
                  matmul_.adds ? StoredMatrix::of(kernel.inputs[2]) : StoredMatrix{},
                  StoredMatrix::of(kernel.outputs[0]),
                  {matmul_.quantization ? &codes_ : nullptr}},
          items_(kernel.outputs[0].size() / (layout_.rows() * layout_.columns())) {
        const int64_t some_picks = 0;
        const Gemm gemm = oriented(skips() ? only({{0, lines()}, &some_picks}, layout_) : layout_);
        const double work = multiply_add_work * kernel.outputs[0].size() * gemm.depth();
        const int64_t shares = Team::shares_of_each(threads, items_, work);
        cuts_ = balanced_cuts(gemm, shares, Team::pieces_for(threads, items_ * shares, work));
        team_ = Team(threads, items_ * cuts_.shares(), work);
        blocked_ = BlockedGemm(share_of(gemm, 0), matmul_.adds);
    }

    KernelNeeds needs() const override {
        KernelNeeds needs{picks_offset() + (skips() ? lines() * size_of(DType::I64) : 0)};
        if (matmul_.adds) needs.in_place = {{2, 0}};
        return needs;
    }

    void run(const Operands& operands) override {
        if (matmul_.quantization) find_codes(operands);
        if (!skips()) return compute({{{0, lines()}}}, operands);
        const std::span picks(reinterpret_cast<int64_t*>(operands.workspace + picks_offset()), lines());
        const int64_t count = sort_lines(operands, picks);
        const Lines needed = Lines::of(picks.first(count));
        // Picking round just a few would cost more than it saves.
        if (needed.picks && 8 * count > 7 * lines()) return compute({{{0, lines()}}}, operands);

        compute({needed}, operands);
        const bool is_in_place = matmul_.adds && operands.inputs[2] == operands.outputs[0];
        if (matmul_.skip != Skip::ZeroTerms && !is_in_place && count < lines())
            compute({Lines::of(picks.subspan(count)), false}, operands);
    }

private:
    struct Job {
        Lines lines;
        bool multiplies = true;  ///< or they get the addend alone
    };

    bool skips() const { return matmul_.skip != Skip::Nothing; }

    /// How many rows or terms there are to choose from.
    int64_t lines() const { return matmul_.skip == Skip::ZeroTerms ? layout_.depth() : layout_.rows(); }

    bool is_needed(const Operands& operands, int64_t line) const {
        const size_t mask = matmul_.adds ? 3 : 2;
        const size_t input = matmul_.skip == Skip::ZeroRows ? 0 : matmul_.skip == Skip::ZeroTerms ? 1 : mask;
        const View& view = kernel_.inputs[input];
        const std::byte* row = operands.inputs[input] + line * view.strides[0] * size_of(view.dtype);
        if (matmul_.skip == Skip::UnwantedRows) return *row != std::byte{0};
        return !(view.dtype == DType::F32 ? is_zero<uint32_t> : is_zero<uint16_t>)(row, view.shape[1]);
    }

    /// Lists the lines that are needed, and then the others, both rising. Returns how many are needed.
    int64_t sort_lines(const Operands& operands, std::span<int64_t> picks) const {
        auto needed = picks.begin();
        auto rest = picks.end();
        for (int64_t line = 0; line < lines(); ++line)
            *(is_needed(operands, line) ? needed++ : --rest) = line;
        std::reverse(rest, picks.end());
        return needed - picks.begin();
    }

    Gemm only(const Lines& some, Gemm gemm) const {
        const bool of_terms = matmul_.skip == Skip::ZeroTerms;
        if (!some.picks) {
            return gemm.block(of_terms ? Range{0, gemm.rows()} : some.run,
                              of_terms ? some.run : Range{0, gemm.depth()}, {0, gemm.columns()});
        }
        const auto pick = [&](auto&... axes) { ((axes = {some.run.size(), axes.stride, some.picks}), ...); };
        of_terms ? pick(gemm.a.columns, gemm.b.rows) : pick(gemm.a.rows, gemm.addend.rows, gemm.c.rows);
        return gemm;
    }

    void find_codes(const Operands& operands) {
        const auto blocks = [&](size_t from_end) {
            const size_t input = kernel_.inputs.size() - from_end;
            return Matrix{as_floats(operands.inputs[input]), kernel_.inputs[input].shape[0],
                          kernel_.inputs[input].shape[1]};
        };
        const View& codes = kernel_.inputs[1];
        codes_ = {*matmul_.quantization,
                  codes.dtype == DType::I8,
                  matmul_.transposes_codes,
                  operands.inputs[1],
                  codes.shape[1],
                  blocks(2),
                  blocks(1)};
    }

    void compute(const Job& job, const Operands& operands) const {
        team_.run_balanced([&](int part, Range shares) {
            float* scratch = as_floats(operands.workspace) + part * blocked_.scratch_floats();
            Gemm next = share(job, operands, shares.begin);
            for (int64_t i = shares.begin + 1; i <= shares.end; ++i) {
                const Gemm gemm = std::exchange(next, i < shares.end ? share(job, operands, i) : Gemm{});
                if (!gemm.empty()) blocked_.multiply(gemm, next, scratch);
            }
        });
        for (int64_t item = 0; item < items_ && cuts_.depth > 1; ++item) {
            const StoredMatrix c = whole(job, operands, item).c;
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

    /// C is written by rows, so one that lies by columns is computed as its transpose.
    static Gemm oriented(const Gemm& gemm) { return gemm.c.columns.stride == 1 ? gemm : gemm.transposed(); }

    Gemm whole(const Job& job, const Operands& operands, int64_t item) const {
        Gemm gemm = layout_;
        const auto place = [&](StoredMatrix& matrix, const std::byte* start, const View& view) {
            matrix.data = const_cast<std::byte*>(start) + matrix_offset(view, item) * size_of(view.dtype);
        };
        place(gemm.a, operands.inputs[0], kernel_.inputs[0]);
        if (!matmul_.quantization) place(gemm.b, operands.inputs[1], kernel_.inputs[1]);
        if (matmul_.adds) place(gemm.addend, operands.inputs[2], kernel_.inputs[2]);
        place(gemm.c, operands.outputs[0], kernel_.outputs[0]);
        gemm = only(job.lines, gemm);
        return oriented(job.multiplies ? gemm : gemm.block({0, gemm.rows()}, {}, {0, gemm.columns()}));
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

    Gemm share_of(const Gemm& gemm, int64_t index) const {
        return gemm.block(
            Range{0, gemm.rows()}.share(index / cuts_.columns % cuts_.rows, cuts_.rows, max_mr / 3),
            Range{0, gemm.depth()}.share(depth_cut(index), cuts_.depth),
            Range{0, gemm.columns()}.share(index % cuts_.columns, cuts_.columns, half_nr));
    }

    Gemm share(const Job& job, const Operands& operands, int64_t index) const {
        const int64_t item = index / cuts_.shares();
        Gemm gemm = whole(job, operands, item);
        if (const int64_t cut = depth_cut(index); cut > 0) {
            gemm.addend = {};
            gemm.c = partial(operands, item, cut, gemm.c);
        }
        return share_of(gemm, index);
    }

    Kernel kernel_;
    kernel::MatMul matmul_;
    QuantizedMatrix::Whole codes_;  ///< of this run
    Gemm layout_;                   ///< with no addresses
    int64_t items_;
    Cuts cuts_;
    Team team_;
    BlockedGemm blocked_;
};

}  // namespace

std::unique_ptr<PreparedKernel> prepare_matmul(const Kernel& kernel, int threads) {
    if (auto kept = prepare_kept_matmul(kernel, threads)) return kept;
    return std::make_unique<MatMulKernel>(kernel, threads);
}

}  // namespace ortrain::cpu
