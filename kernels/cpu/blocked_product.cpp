#include "kernels/cpu/blocked_product.h"

#include <unistd.h>

#include <utility>

namespace ortrain::cpu {
namespace {

/// A strip of the left factor this many words deep stays in the first-level cache.
constexpr int64_t most_depth = 384;

/// A slab's left factor is read for each block of its columns, and its sums for each block of the depth. Its
/// rows are limited only where either has a copy in scratch memory.
constexpr int64_t most_slab_columns = 768;
constexpr int64_t most_slab_rows = 96 * strip_rows;

/// A block of the left factor or the result up to this size is prefetched whole, and a larger one in strips.
constexpr int64_t most_prefetched_floats = 48 << 10;

/// Three eighths of the second-level cache, which leaves room for the next block to arrive.
int64_t most_block_floats() {
    int64_t bytes = 0;
#ifdef _SC_LEVEL2_CACHE_SIZE
    bytes = sysconf(_SC_LEVEL2_CACHE_SIZE);
#endif
    return std::clamp<int64_t>(bytes, 512 << 10, 1 << 20) / 8 * 3 / float_bytes;
}

bool is_large(const StoredMatrix& matrix) {
    return matrix.rows.extent * matrix.columns.extent > most_prefetched_floats;
}

/// What to have in the cache when a block begins, after the one before it.
Matrix start_of(const StoredMatrix& matrix, const StoredMatrix& previous) {
    if (is_large(matrix)) return matrix.band(Range{0, matrix.rows.extent}.first(strip_rows)).footprint();
    return matrix.data == previous.data ? Matrix{} : matrix.footprint();
}

Prefetch prefetch_for(const Product& current, const Product& next, const Matrix& next_left) {
    return {is_large(current.a),
            is_large(current.c),
            {next.b.footprint(), next_left, start_of(next.c, current.c)}};
}

/// By columns, a strip uses a little of many cache lines.
bool lies_badly(const StoredMatrix& left) {
    return left.columns.stride != 1 || crowds_the_cache(left.rows.stride);
}

/// Whether unfinished sums can wait in it.
bool holds_sums(const StoredMatrix& c) { return float32_engine.writes(c); }

}  // namespace

BlockedProduct::BlockedProduct(const Product& largest, bool adds)
    : engine_(&choose_engine(largest.a, largest.b)),
      copied_rows_(align_up(4 * strip_rows, engine_->mr)),
      // A copy pays if several panels read it.
      rearranges_(lies_badly(largest.a) && largest.columns() > 2 * tile_columns) {
    const Engine& engine = *engine_;
    depth_ = even_piece(largest.depth(), engine.per_word * most_depth, engine.kr);
    columns_ = even_piece(largest.columns(),
                          most_block_floats() / std::max(engine.words(depth_), most_depth / 2), tile_columns);
    slab_columns_ = align_up(even_piece(largest.columns(), most_slab_columns), columns_);

    const bool is_deep = depth_ < largest.depth();
    const bool sums_apart = !holds_sums(largest.c) && (is_deep || !engine.writes(largest.c) ||
                                                       (adds && !engine.writes(largest.addend)));
    keeps_left_ = copies(largest.a) && slab_columns_ > columns_;
    rows_ = sums_apart || keeps_left_
                ? even_piece(largest.rows(), most_slab_rows, std::max(strip_rows, engine.mr))
                : largest.rows();
    sums_columns_ = is_deep ? slab_columns_ : columns_;

    sums_ = engine.panel_floats(depth_, columns_);
    left_ = sums_ + (sums_apart ? rows_ * odd_stride(sums_columns_) : 0);
    floats_ =
        left_ + (copies(largest.a) ? engine.strip_floats(keeps_left_ ? rows_ : copied_rows_, depth_) : 0);
}

BlockedProduct::Block BlockedProduct::block_at(const Product& product, Place place) const {
    return {product.block(Range{place.row, product.rows()}.first(rows_),
                          Range{place.depth, product.depth()}.first(depth_),
                          Range{place.column, product.columns()}.first(columns_)),
            place.column % slab_columns_ == 0};
}

/// Across a slab, then down its depth, and then on to the next slab.
BlockedProduct::Place BlockedProduct::after(const Product& product, Place place) const {
    const auto [row, depth, column] = place;
    const Range slab = Range{0, product.columns()}.piece(column / slab_columns_, slab_columns_);
    if (column + columns_ < slab.end) return {row, depth, column + columns_};
    if (depth + depth_ < product.depth()) return {row, depth + depth_, slab.begin};
    return slab.end < product.columns() ? Place{row, 0, slab.end} : Place{row + rows_, 0, 0};
}

BlockedProduct::Sums BlockedProduct::begin_sums(const Block& block, Place place, bool completes,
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

void BlockedProduct::multiply(const Product& product, const Product& following, float* scratch) const {
    for (Place place; place.row < product.rows(); place = after(product, place)) {
        const Block block = block_at(product, place);
        const bool completes = place.depth + depth_ >= product.depth();
        const Sums sums = begin_sums(block, place, completes, scratch);
        const Place next = after(product, place);
        multiply_block(block, sums,
                       next.row < product.rows() ? block_at(product, next) : block_at(following, {}),
                       scratch);
        if (completes && !engine_->writes(block.c)) block.c.write(sums.end.plain());
    }
}

bool BlockedProduct::copies(const StoredMatrix& left) const {
    return !left.is_plain() || !engine_->is_float32() || rearranges_;
}

/// The first block of a slab copies the left factor a few rows at a time, while the next few arrive.
void BlockedProduct::multiply_block(const Block& block, const Sums& sums, const Block& next,
                                    float* scratch) const {
    const Engine& engine = *engine_;
    const Panels panels = engine.packed_b(block.b, scratch);
    if (!copies(block.a))
        return engine.multiply({block.a.plain()}, panels, sums.start, sums.end,
                               prefetch_for(block, next, start_of(next.a, block.a)));

    const Strips left =
        engine.strips(keeps_left_ ? block.rows() : copied_rows_, block.depth(), scratch + left_);
    const Range rows{0, block.rows()};
    const Matrix next_left = next.is_first
                                 ? next.a.band(Range{0, next.rows()}.first(copied_rows_)).footprint()
                                 : left.words.band(rows.first(strip_rows));
    if (!block.is_first)
        return engine.multiply(left, panels, sums.start, sums.end, prefetch_for(block, next, next_left));

    for (Range few = rows.first(copied_rows_); !few.empty(); few = rows.after(few)) {
        const Strips copy = left.band(keeps_left_ ? few : Range{0, few.size()});
        engine.pack_a(block.a.band(few), copy);
        const Range more = rows.after(few);
        const Range next_depth{few.begin * next.depth() / rows.end, few.end * next.depth() / rows.end};
        engine.multiply(
            copy, panels, sums.start.band(few), sums.end.band(few),
            {.c = true,
             .next = {more.empty() ? next_left : block.a.band(more).footprint(),
                      next.b.band(next_depth).footprint(), keeps_left_ ? left.words.band(more) : Matrix{}}});
    }
}

}  // namespace ortrain::cpu
