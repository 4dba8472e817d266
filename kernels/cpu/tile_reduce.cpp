#include "kernels/cpu/targets.h"
#include "kernels/cpu/tile.h"
#include "kernels/reference/scalar.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/tile_reduce.cpp"
#include <hwy/foreach_target.h>

#include "kernels/cpu/tile-inl.h"

HWY_BEFORE_NAMESPACE();
// A tile's own part of a reduction is combined in float32, and then joins a total in float64.
namespace ortrain::cpu::HWY_NAMESPACE {
namespace {

using enum ScalarOp;

template <ScalarOp op>
constexpr float identity = op == Add   ? 0
                           : op == Mul ? 1
                           : op == Max ? -std::numeric_limits<float>::infinity()
                                       : std::numeric_limits<float>::infinity();

template <ScalarOp op, class D>
HWY_INLINE void join_totals(D tag, hn::Vec<D> part, double* totals) {
    const auto old = hn::LoadU(tag, totals);
    if constexpr (op == Add || op == Mul) {
        hn::StoreU(op == Add ? hn::Add(old, part) : hn::Mul(old, part), tag, totals);
    } else {
        const auto wins = hn::Or(op == Max ? hn::Lt(old, part) : hn::Lt(part, old), hn::IsNaN(part));
        hn::StoreU(hn::IfThenElse(wins, part, old), tag, totals);
    }
}

/// All the lanes, combined.
template <ScalarOp op>
HWY_INLINE float fold(Floats x) {
    if constexpr (lanes >= 16) x = compute<op>(x, hn::Reverse(floats, x));
    if constexpr (lanes >= 8) x = compute<op>(x, hn::Reverse8(floats, x));
    x = compute<op>(x, hn::Reverse4(floats, x));
    return hn::GetLane(compute<op>(x, hn::Reverse2(floats, x)));
}

/// A row, combined down to one vector.
template <ScalarOp op>
HWY_INLINE Floats fold_vectors(const Tile& tile, int64_t row, int64_t columns) {
    const auto at = [&](int64_t column) HWY_ATTR { return fetch(tile, row, column); };
    const int64_t last = (columns - 1) & -lanes;
    Floats part = hn::IfThenElse(hn::FirstN(floats, columns - last), at(last), splat(identity<op>));
    int64_t i = 0;
    // As a tree, so that each iteration waits for one result of the one before.
    for (; i + 4 * lanes <= last; i += 4 * lanes) {
        part = compute<op>(part, compute<op>(compute<op>(at(i), at(i + lanes)),
                                             compute<op>(at(i + 2 * lanes), at(i + 3 * lanes))));
    }
    for (; i < last; i += lanes) part = compute<op>(part, at(i));
    return part;
}

/// Folds as many vectors as there are lanes, each into its own lane, with one operation for each.
template <ScalarOp op, int count = lanes>
HWY_INLINE Floats fold_each(const Floats* parts) {
    if constexpr (count == 1) {
        return *parts;
    } else {
        const Floats lower = fold_each<op, count / 2>(parts);
        const Floats upper = fold_each<op, count / 2>(parts + count / 2);
        return compute<op>(hn::ConcatEven(floats, upper, lower), hn::ConcatOdd(floats, upper, lower));
    }
}

template <ScalarOp op>
HWY_INLINE void join_totals(Floats parts, double* totals) {
    join_totals<op>(doubles, hn::PromoteLowerTo(doubles, parts), totals);
    join_totals<op>(doubles, hn::PromoteUpperTo(doubles, parts), totals + half_lanes);
}

/// Into one total for each row, or one for all.
template <ScalarOp op>
void reduce_rows(const TileCall& call) {
    const auto [totals, operands, rows, columns, operation] = call;
    int64_t row = 0;
    for (; totals.row_step == total_bytes && row + lanes <= rows; row += lanes) {
        std::array<Floats, lanes> parts;
        for (int64_t i = 0; i < lanes; ++i) parts[i] = fold_vectors<op>(operands[0], row + i, columns);
        join_totals<op>(fold_each<op>(parts.data()), totals.at<double>(row, 0));
    }
    const hn::CappedTag<double, 1> one_double;
    for (; row < rows; ++row) {
        const float total = fold<op>(fold_vectors<op>(operands[0], row, columns));
        join_totals<op>(one_double, hn::Set(one_double, total), totals.at<double>(row, 0));
    }
}

/// Into one total for each column, or one for each element.
template <ScalarOp op>
void reduce_columns(const TileCall& call) {
    const auto [totals, operands, rows, columns, operation] = call;
    const int64_t depth = totals.row_step == 0 ? rows : 1;
    for (int64_t row = 0; row < rows; row += depth) {
        for (int64_t column = 0; column < columns; column += lanes) {
            const auto at = [&](int64_t i) HWY_ATTR { return fetch(operands[0], row + i, column); };
            Floats part = at(0);
            int64_t i = 1;
            for (; i + 2 <= depth; i += 2) part = compute<op>(part, compute<op>(at(i), at(i + 1)));
            if (i < depth) part = compute<op>(part, at(i));
            join_totals<op>(part, totals.at<double>(row, column));
        }
    }
}

template <ScalarOp op>
void reduce_tile(const TileCall& call) {
    (call.result.column_step == 0 ? reduce_rows<op> : reduce_columns<op>)(call);
}

/// Such as the count of the elements that tie for a maximum.
void sum_integers(const TileCall& call) {
    const auto [totals, operands, rows, columns, operation] = call;
    for (int64_t row = 0; row < rows; ++row) {
        auto sum = hn::Zero(longs);
        for (int64_t column = 0; column < columns; column += half_lanes) {
            const auto terms = hn::IfThenElseZero(hn::FirstN(longs, std::min(half_lanes, columns - column)),
                                                  hn::LoadU(longs, operands[0].at<int64_t>(row, column)));
            sum = hn::Add(sum, terms);
            if (totals.column_step == 0) continue;
            auto* total = totals.at<int64_t>(row, column);
            hn::StoreU(hn::Add(hn::LoadU(longs, total), terms), longs, total);
        }
        if (totals.column_step != 0) continue;
        auto* total = totals.at<int64_t>(row, 0);
        *total = reference::wrapping_add(*total, hn::ReduceSum(longs, sum));
    }
}

}  // namespace

TileLoop find_reduction(Combine combine, DType dtype) {
    if (is_integer(dtype) && combine == Combine::Sum) return sum_integers;
    if (!has_float_lanes(dtype)) return scalar_reduce;
    if (combine == Combine::Sum) return reduce_tile<Add>;
    if (combine == Combine::Product) return reduce_tile<Mul>;
    return combine == Combine::Max ? reduce_tile<Max> : reduce_tile<Min>;
}

}  // namespace ortrain::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ortrain::cpu {

HWY_EXPORT(find_reduction);

TileLoop reduction_loop(Combine combine, DType dtype) {
    return HWY_DYNAMIC_DISPATCH(find_reduction)(combine, dtype);
}

}  // namespace ortrain::cpu
#endif
