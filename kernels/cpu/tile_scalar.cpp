#include <algorithm>
#include <cstdlib>
#include <type_traits>

#include "kernels/cpu/tile.h"
#include "kernels/cpu/wrapping.h"
#include "kernels/reference/scalar.h"

namespace ortrain::cpu {
namespace {

using reference::Scalar;

template <DType dtype>
class ShortFloat {
public:
    explicit ShortFloat(double value) { store_number(dtype, bytes_.data(), value); }
    explicit operator float() const { return static_cast<float>(load_number(dtype, bytes_.data())); }

private:
    std::array<std::byte, 2> bytes_;
};

/// Calls `pick<Element, Lane>()` with the C++ types of an element in memory and in a register.
template <class Pick>
TileLoop with_types(DType dtype, const Pick& pick) {
    switch (dtype) {
        case DType::F32: return pick.template operator()<float, float>();
        case DType::F64: return pick.template operator()<double, double>();
        case DType::F16: return pick.template operator()<ShortFloat<DType::F16>, float>();
        case DType::BF16: return pick.template operator()<ShortFloat<DType::BF16>, float>();
        case DType::I8: return pick.template operator()<int8_t, int64_t>();
        case DType::I16: return pick.template operator()<int16_t, int64_t>();
        case DType::I32: return pick.template operator()<int32_t, int64_t>();
        case DType::I64:
        case DType::U64: return pick.template operator()<int64_t, int64_t>();
        case DType::U8: return pick.template operator()<uint8_t, int64_t>();
        case DType::U16: return pick.template operator()<uint16_t, int64_t>();
        case DType::U32: return pick.template operator()<uint32_t, int64_t>();
        case DType::Bool: return pick.template operator()<bool, float>();
    }
    bug("an element type is unknown");
}

Tile transposed(const Tile& tile) { return {tile.data, tile.column_step, tile.row_step}; }

template <class From, class To>
void convert(const TileCall& call) {
    // The inner loop goes the way in which the longer of the two strides is shorter.
    const auto reach = [&](auto step) {
        return std::max(std::abs(call.operands[0].*step), std::abs(call.result.*step));
    };
    const bool by_rows =
        call.rows == 1 || (call.columns > 1 && reach(&Tile::column_step) <= reach(&Tile::row_step));
    const Tile from = by_rows ? call.operands[0] : transposed(call.operands[0]);
    const Tile to = by_rows ? call.result : transposed(call.result);
    const int64_t lines = by_rows ? call.rows : call.columns;
    const int64_t length = by_rows ? call.columns : call.rows;
    for (int64_t line = 0; line < lines; ++line) {
#pragma GCC unroll 4
        for (int64_t i = 0; i < length; ++i) {
            // NOLINTNEXTLINE(bugprone-signed-char-misuse): an int8 is a number here
            *to.at<To>(line, i) = static_cast<To>(*from.at<From>(line, i));
        }
    }
}

/// Sets each lane of the result, which is a register, to `compute(row, column)`.
template <class Lane, class Compute>
void fill_register(const TileCall& call, const Compute& compute) {
    const Tile result = call.result;
    const int64_t columns = call.columns;
    for (int64_t row = 0; row < call.rows; ++row) {
        Lane* lanes = result.at<Lane>(row, 0);
        if (result.column_step == 0) {
            std::fill_n(lanes, splat_bytes / sizeof(Lane), static_cast<Lane>(compute(row, 0)));
        } else {
            // NOLINTNEXTLINE(bugprone-signed-char-misuse): an int8 is a number here
            for (int64_t i = 0; i < columns; ++i) lanes[i] = static_cast<Lane>(compute(row, i));
        }
    }
}

template <class From, class Lane>
void convert_to_register(const TileCall& call) {
    if (call.result.column_step != 0) {
        convert<From, Lane>(call);
    } else {
        fill_register<Lane>(call, [&](int64_t row, int64_t) { return *call.operands[0].at<From>(row, 0); });
    }
}

template <class Lane>
void select(const TileCall& call) {
    fill_register<Lane>(call, [operands = call.operands](int64_t row, int64_t column) {
        return *operands[*operands[0].template at<float>(row, column) != 0 ? 1 : 2].template at<Lane>(row,
                                                                                                      column);
    });
}

Scalar read_lane(DType dtype, const Tile& tile, int64_t row, int64_t column) {
    if (is_integer(dtype)) return {.integer = *tile.at<int64_t>(row, column)};
    if (dtype == DType::F64) return {.number = *tile.at<double>(row, column)};
    if (dtype == DType::Bool) return {.integer = *tile.at<float>(row, column) != 0 ? 1 : 0};
    return {.number = *tile.at<float>(row, column)};
}

/// Any operation but Where, as the reference defines it.
template <class Lane>
void apply_any(const TileCall& call) {
    const Operation& step = call.operation;
    fill_register<Lane>(call, [&](int64_t row, int64_t column) {
        Scalar a = read_lane(step.from, call.operands[0], row, column);
        const Scalar b = arity(step.op) == 2 ? read_lane(step.from, call.operands[1], row, column) : Scalar{};
        // The lane of an fp16 or bf16 may hold more precision than a Cast lets through.
        if (step.op == ScalarOp::Cast) a = reference::cast(step.from, step.from, a);
        const Scalar value = reference::apply(step.op, step.from, step.to, a, b, {});
        return is_float(step.to) ? static_cast<Lane>(value.number) : static_cast<Lane>(value.integer);
    });
}

/// As apply_any, for casts and arithmetic from integers to integers.
void apply_to_integers(const TileCall& call) {
    const Operation step = call.operation;
    const Wrapping wrap(step.to);
    const Tile left = call.operands[0];
    const Tile right = call.operands[arity(step.op) - 1];
    fill_register<int64_t>(call, [&](int64_t row, int64_t column) {
        const int64_t a = *left.at<int64_t>(row, column);
        if (step.op == ScalarOp::Cast) return wrap(a);
        return wrap(reference::integer_arithmetic(step.op, step.to, a, *right.at<int64_t>(row, column)));
    });
}

}  // namespace

TileLoop scalar_apply(Operation operation) {
    const auto [op, from, to] = operation;
    if (op == ScalarOp::Where && to == DType::F64) return select<double>;
    if (op == ScalarOp::Where) return has_float_lanes(to) ? select<float> : select<int64_t>;
    if (op == ScalarOp::Cast && from == DType::Bool && is_integer(to))
        return convert_to_register<float, int64_t>;
    if (op == ScalarOp::Cast && is_integer(from) && from != DType::U64 && to == DType::F32) {
        return convert_to_register<int64_t, float>;
    }
    if (is_integer(from) && is_integer(to)) return apply_to_integers;
    if (has_float_lanes(to)) return apply_any<float>;
    return to == DType::F64 ? apply_any<double> : apply_any<int64_t>;
}

TileLoop scalar_load(DType dtype) {
    return with_types(dtype, []<class Element, class Lane>() { return &convert_to_register<Element, Lane>; });
}

TileLoop scalar_store(DType dtype) {
    return with_types(dtype, []<class Element, class Lane>() { return &convert<Lane, Element>; });
}

void scalar_reduce(const TileCall& call) {
    const auto [op, from, to] = call.operation;
    for (int64_t row = 0; row < call.rows; ++row) {
        for (int64_t column = 0; column < call.columns; ++column) {
            const Scalar total = reference::arithmetic(op, to, read_lane(to, call.result, row, column),
                                                       read_lane(from, call.operands[0], row, column));
            if (is_integer(to)) {
                *call.result.at<int64_t>(row, column) = total.integer;
            } else {
                *call.result.at<double>(row, column) = total.number;
            }
        }
    }
}

TileLoop scalar_store_totals(DType dtype) {
    return with_types(dtype, []<class Element, class Lane>() {
        return &convert<std::conditional_t<std::is_integral_v<Lane>, Lane, double>, Element>;
    });
}

TileLoop scalar_copy(DType dtype) {
    return with_types(dtype, []<class Element, class Lane>() { return &convert<Element, Element>; });
}

}  // namespace ortrain::cpu
