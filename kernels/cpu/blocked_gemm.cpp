#include "kernels/cpu/blocked_gemm.h"

#include <unistd.h>

#include <utility>

namespace ortrain::cpu {
namespace {

/// A slab's part of A is read for each block of its columns, and its sums for each block of the depth. Its
/// rows are limited only where either has a copy in scratch memory.
constexpr int64_t most_slab_columns = 768;
constexpr int64_t most_slab_rows = 96 * max_mr;

/// A block of A or C up to this size is prefetched whole, and a larger one by row panels.
constexpr int64_t most_prefetched_floats = 48 << 10;

struct BlockLimits {
    int64_t depth;   ///< in words. A tile's rows of A stay in the first-level cache
    int64_t floats;  ///< of B. They leave the second-level cache room for the next block to arrive
};

/// A cache of over 1 MiB takes blocks twice as deep, which halves the passes over C. The other engines keep
/// their depth, which decides how int16 rounds.
BlockLimits block_limits(const Engine& engine) {
    int64_t cache_bytes = 0;
#ifdef _SC_LEVEL2_CACHE_SIZE
    cache_bytes = sysconf(_SC_LEVEL2_CACHE_SIZE);
#endif
    if (cache_bytes > 1 << 20 && engine.is_float32()) return {768, (600 << 10) / float_bytes};
    return {384, std::clamp<int64_t>(cache_bytes, 512 << 10, 1 << 20) / 8 * 3 / float_bytes};
}

bool is_large(const StoredMatrix& matrix) {
    return matrix.rows.extent * matrix.columns.extent > most_prefetched_floats;
}

/// What to have in the cache when a block begins, after the one before it.
Matrix start_of(const StoredMatrix& matrix, const StoredMatrix& previous) {
    if (is_large(matrix)) return matrix.band(Range{0, matrix.rows.extent}.first(max_mr)).footprint();
    return matrix.data == previous.data ? Matrix{} : matrix.footprint();
}

Prefetch prefetch_for(const Gemm& current, const Gemm& next, const Matrix& next_a) {
    return {
        is_large(current.a), is_large(current.c), {next.b.footprint(), next_a, start_of(next.c, current.c)}};
}

/// Whether unfinished sums can wait in C.
bool holds_sums(const StoredMatrix& c) { return float32_engine.writes(c); }

}  // namespace

BlockedGemm::BlockedGemm(const Gemm& largest, bool adds)
    : engine_(&choose_engine(largest.a, largest.b)),
      copied_rows_(align_up(4 * max_mr, engine_->mr)),
      // By columns, a row panel of A uses a little of many cache lines. A copy pays if several tiles read it.
      rearranges_(largest.a.columns.stride != 1 && largest.columns() > max_nr) {
    const Engine& engine = *engine_;
    const BlockLimits most = block_limits(engine);
    depth_ = even_piece(largest.depth(), engine.per_word * most.depth, engine.kr);
    columns_ =
        even_piece(largest.columns(), most.floats / std::max(engine.words(depth_), most.depth / 2), max_nr);
    slab_columns_ = align_up(even_piece(largest.columns(), most_slab_columns), columns_);

    const bool is_deep = depth_ < largest.depth();
    const bool sums_apart = !holds_sums(largest.c) && (is_deep || !engine.writes(largest.c) ||
                                                       (adds && !engine.writes(largest.addend)));
    keeps_a_ = copies(largest.a) && slab_columns_ > columns_;
    rows_ = sums_apart || keeps_a_ ? even_piece(largest.rows(), most_slab_rows, std::max(max_mr, engine.mr))
                                   : largest.rows();
    sums_columns_ = is_deep ? slab_columns_ : columns_;

    sums_ = engine.packed_b_floats(depth_, columns_);
    a_copy_ = sums_ + (sums_apart ? rows_ * odd_stride(sums_columns_) : 0);
    dequantized_ =
        a_copy_ + (copies(largest.a) ? engine.packed_a_floats(keeps_a_ ? rows_ : copied_rows_, depth_) : 0);
    floats_ = dequantized_ + (largest.quantized_b.whole ? QuantizedMatrix::room_for(depth_, columns_) : 0);
}

BlockedGemm::Block BlockedGemm::block_at(const Gemm& gemm, Place place) const {
    return {
        gemm.block(Range{place.row, gemm.rows()}.first(rows_), Range{place.depth, gemm.depth()}.first(depth_),
                   Range{place.column, gemm.columns()}.first(columns_)),
        place.column % slab_columns_ == 0};
}

/// Across a slab, then down its depth, and then on to the next slab.
BlockedGemm::Place BlockedGemm::after(const Gemm& gemm, Place place) const {
    const auto [row, depth, column] = place;
    const Range slab = Range{0, gemm.columns()}.piece(column / slab_columns_, slab_columns_);
    if (column + columns_ < slab.end) return {row, depth, column + columns_};
    if (depth + depth_ < gemm.depth()) return {row, depth + depth_, slab.begin};
    return slab.end < gemm.columns() ? Place{row, 0, slab.end} : Place{row + rows_, 0, 0};
}

BlockedGemm::Sums BlockedGemm::begin_sums(const Block& block, Place place, bool completes,
                                          float* scratch) const {
    const StoredMatrix sums =
        holds_sums(block.c)
            ? block.c
            : StoredMatrix::of(Matrix{scratch + sums_ + place.column % sums_columns_, block.rows(),
                                      block.columns(), odd_stride(sums_columns_)});
    const StoredMatrix& end = completes && engine_->writes(block.c) ? block.c : sums;
    if (place.depth > 0) return {sums, end};
    if (!block.addend.data || engine_->writes(block.addend)) return {block.addend, end};
    block.addend.read(sums.plain());
    return {sums, end};
}

void BlockedGemm::multiply(const Gemm& gemm, const Gemm& following, float* scratch) const {
    for (Place place; place.row < gemm.rows(); place = after(gemm, place)) {
        const Block block = block_at(gemm, place);
        const bool completes = place.depth + depth_ >= gemm.depth();
        const Sums sums = begin_sums(block, place, completes, scratch);
        const Place next = after(gemm, place);
        multiply_block(block, sums, next.row < gemm.rows() ? block_at(gemm, next) : block_at(following, {}),
                       scratch);
        if (completes && !engine_->writes(block.c)) block.c.write(sums.end.plain());
    }
}

bool BlockedGemm::copies(const StoredMatrix& a) const {
    return !a.is_plain() || !engine_->is_float32() || rearranges_;
}

/// Quantized weights are floats only on their way into the packed block, and never leave the cache.
PackedB BlockedGemm::pack_b(const Block& block, float* scratch) const {
    if (!block.quantized_b.whole) return engine_->packed_b(block.b, scratch);
    const Matrix floats =
        block.quantized_b.dequantize(block.depth(), block.columns(), scratch + dequantized_);
    return engine_->packed_b(StoredMatrix::of(floats), scratch);
}

/// The first block of a slab copies A a few rows at a time, while the next few arrive.
void BlockedGemm::multiply_block(const Block& block, const Sums& sums, const Block& next,
                                 float* scratch) const {
    const Engine& engine = *engine_;
    const PackedB packed_b = pack_b(block, scratch);
    if (!copies(block.a))
        return engine.multiply({block.a.plain()}, packed_b, sums.start, sums.end,
                               prefetch_for(block, next, start_of(next.a, block.a)));

    const PackedA packed_a =
        engine.a_layout(keeps_a_ ? block.rows() : copied_rows_, block.depth(), scratch + a_copy_);
    const Range rows{0, block.rows()};
    const Matrix next_a = next.is_first ? next.a.band(Range{0, next.rows()}.first(copied_rows_)).footprint()
                                        : packed_a.words.band(rows.first(max_mr));
    if (!block.is_first)
        return engine.multiply(packed_a, packed_b, sums.start, sums.end, prefetch_for(block, next, next_a));

    for (Range few = rows.first(copied_rows_); !few.empty(); few = rows.after(few)) {
        const PackedA copy = packed_a.band(keeps_a_ ? few : Range{0, few.size()});
        engine.pack_a(block.a.band(few), copy);
        const Range more = rows.after(few);
        const Range next_depth{few.begin * next.depth() / rows.end, few.end * next.depth() / rows.end};
        engine.multiply(
            copy, packed_b, sums.start.band(few), sums.end.band(few),
            {.c = true,
             .next = {more.empty() ? next_a : block.a.band(more).footprint(),
                      next.b.band(next_depth).footprint(), keeps_a_ ? packed_a.words.band(more) : Matrix{}}});
    }
}

}  // namespace ortrain::cpu
