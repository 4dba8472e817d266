#include "kernels/cpu/targets.h"
#include "kernels/cpu/tile.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/tile_vector.cpp"
#include <hwy/foreach_target.h>

#include "kernels/cpu/vector_math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ortrain::cpu::HWY_NAMESPACE {
namespace {

using enum ScalarOp;

constexpr int64_t half_lanes = lanes / 2;
constexpr hn::Half<FloatTag> half_floats;

HWY_INLINE Floats fetch(const Tile& tile, int64_t row, int64_t column) {
    return hn::LoadU(floats, tile.at<float>(row, column));
}

// Arithmetic, from registers to a register.

/// Sets each vector of the result to `function` of the operands' vectors. The inner loop takes a block at a
/// time along the rows, or down the columns where that is longer.
template <auto function, int... k>
void each_vector(const TileCall& call) {
    const int64_t blocks = (call.columns + block_columns - 1) / block_columns;
    const bool down = call.rows > blocks;
    const auto inner_step = [&](const Tile& tile) {
        return down ? tile.row_step : tile.column_step * block_columns;
    };
    const auto outer_step = [&](const Tile& tile) {
        return down ? tile.column_step * block_columns : tile.row_step;
    };

    // Copied, because a vector's store might otherwise change them for all that the compiler knows.
    const int64_t turns = down ? call.rows : blocks;
    const int64_t result_step = inner_step(call.result);
    const std::array steps{inner_step(call.operands[k])...};
    for (int64_t line = 0, lines = down ? blocks : call.rows; line < lines; ++line) {
        std::byte* result = call.result.data + line * outer_step(call.result);
        std::array operands{(call.operands[k].data + line * outer_step(call.operands[k]))...};
        for (int64_t turn = 0; turn < turns;
             ++turn, result += result_step, ((operands[k] += steps[k]), ...)) {
            ORTRAIN_UNROLLED for (int64_t i = 0; i < block_columns; i += lanes) {
                store(function(load(reinterpret_cast<const float*>(operands[k]) + i)...),
                      reinterpret_cast<float*>(result) + i);
            }
        }
    }
}

template <ScalarOp op>
HWY_INLINE Floats unary(Floats x) {
    return compute<op>(x);
}

template <ScalarOp op>
HWY_INLINE Floats binary(Floats a, Floats b) {
    return compute<op>(a, b);
}

HWY_INLINE Floats where(Floats condition, Floats a, Floats b) {
    return hn::IfThenElse(hn::Eq(condition, splat(0)), b, a);
}

/// NaN is true, though hn::Ne would say that it is not.
HWY_INLINE Floats is_nonzero(Floats x) { return truth(hn::Not(hn::Eq(x, splat(0)))); }

template <ScalarOp... ops>
TileLoop find_unary(ScalarOp op) {
    TileLoop loop = nullptr;
    ((loop = op == ops ? each_vector<unary<ops>, 0> : loop), ...);
    return loop;
}

template <ScalarOp... ops>
TileLoop find_binary(ScalarOp op) {
    TileLoop loop = nullptr;
    ((loop = op == ops ? each_vector<binary<ops>, 0, 1> : loop), ...);
    return loop;
}

/// Half a vector of truths, from a whole one of each operand.
template <ScalarOp op>
HWY_INLINE auto compare_half(const int64_t* left, const int64_t* right) {
    const hn::Repartition<int64_t, FloatTag> integers;
    const auto a = hn::LoadU(integers, left);
    const auto b = hn::LoadU(integers, right);
    const auto holds = op == Equal ? hn::Eq(a, b) : op == Less ? hn::Lt(a, b) : hn::Le(a, b);
    return hn::IfThenElseZero(hn::DemoteMaskTo(half_floats, integers, holds), hn::Set(half_floats, 1));
}

template <ScalarOp op>
void compare_integers(const TileCall& call) {
    const auto [result, operands, rows, columns, operation] = call;
    for (int64_t row = 0; row < rows; ++row) {
        const int64_t end = (columns + block_columns - 1) / block_columns * block_columns;
        for (int64_t i = 0; i < end; i += lanes) {
            const auto lower =
                compare_half<op>(operands[0].at<int64_t>(row, i), operands[1].at<int64_t>(row, i));
            const auto upper = compare_half<op>(operands[0].at<int64_t>(row, i + half_lanes),
                                                operands[1].at<int64_t>(row, i + half_lanes));
            store(hn::Combine(floats, upper, lower), result.at<float>(row, 0) + i);
        }
    }
}

// Between memory and registers.

/// As memory holds the types that have float lanes.
template <DType dtype>
using Element = std::conditional_t<
    dtype == DType::F32, float,
    std::conditional_t<dtype == DType::F16, hwy::float16_t,
                       std::conditional_t<dtype == DType::BF16, hwy::bfloat16_t, uint8_t>>>;

template <class T>
HWY_INLINE Floats load_elements(const T* from) {
    const auto elements = hn::LoadU(hn::Rebind<T, FloatTag>(), from);
    if constexpr (hwy::IsSame<T, float>()) {
        return elements;
    } else if constexpr (hwy::IsSame<T, uint8_t>()) {
        return hn::ConvertTo(floats, hn::PromoteTo(ints, elements));
    } else {
        return hn::PromoteTo(floats, elements);
    }
}

template <class T>
HWY_INLINE void store_elements(Floats x, T* to) {
    const hn::Rebind<T, FloatTag> elements;
    if constexpr (hwy::IsSame<T, float>()) {
        hn::StoreU(x, elements, to);
    } else if constexpr (hwy::IsSame<T, uint8_t>()) {
        hn::StoreU(hn::DemoteTo(elements, hn::ConvertInRangeTo(ints, x)), elements, to);
    } else {
        hn::StoreU(hn::DemoteTo(elements, x), elements, to);
    }
}

/// Where the processor cannot, Highway's emulation does not promise infinities and NaN.
constexpr bool converts_halves = HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_AVX3;

template <DType half>
HWY_INLINE Floats rounded(Floats x) {
    return hn::PromoteTo(floats, hn::DemoteTo(hn::Rebind<Element<half>, FloatTag>(), x));
}

/// Widening rounds too, since the lane of a half may hold more precision than a Cast lets through.
TileLoop find_cast(DType from, DType to) {
    if (from != DType::F32 && to != DType::F32) return nullptr;
    if (to == DType::Bool) return each_vector<is_nonzero, 0>;
    if (from == DType::BF16 || to == DType::BF16) return each_vector<rounded<DType::BF16>, 0>;
    return converts_halves ? each_vector<rounded<DType::F16>, 0> : nullptr;
}

/// The first columns of a tile, as many as fill whole vectors. The scalar loop gets the others,
/// except in bfloat16.
template <class From, class To>
HWY_INLINE void transfer(const TileCall& call, bool contiguous, TileLoop (*scalar)(DType), DType dtype) {
    const Tile from = call.operands[0];
    const Tile to = call.result;
    const int64_t whole = contiguous ? call.columns / lanes * lanes : 0;
    constexpr bool has_bf16 = hwy::IsSame<From, Bf16>() || hwy::IsSame<To, Bf16>();
    const int64_t left = has_bf16 && contiguous ? call.columns - whole : 0;
    for (int64_t row = 0, rows = whole + left > 0 ? call.rows : 0; row < rows; ++row) {
        for (int64_t column = 0; column < whole; column += lanes) {
            if constexpr (hwy::IsSame<From, Bf16>()) __builtin_prefetch(from.at<From>(row, column) + 1024);
            store_elements(load_elements(from.at<From>(row, column)), to.at<To>(row, column));
        }
        if constexpr (has_bf16) {
            if (left > 0) store(load(from.at<From>(row, whole), left), to.at<To>(row, whole), left);
        }
    }
    if (whole + left == call.columns) return;
    TileCall rest = call;
    rest.operands[0].data += whole * from.column_step;
    rest.result.data += whole * to.column_step;
    rest.columns -= whole;
    scalar(dtype)(rest);
}

/// Whether the memory's side of a transfer lies by columns, and has at least a square.
template <class T>
bool transposes(const TileCall& call, const Tile& memory, const Tile& in_register) {
    return memory.row_step == sizeof(T) && memory.column_step != 0 && in_register.column_step != 0 &&
           std::min(call.rows, call.columns) >= lanes;
}

/// A transfer by squares. The last along each axis overlaps the one before it.
template <class T, bool loads>
void transfer_transposing(const TileCall& call) {
    const Tile from = call.operands[0];
    const Tile to = call.result;
    HWY_ALIGN std::array<float, lanes * lanes> square;
    for (int64_t i = 0; i < call.rows; i += lanes) {
        const int64_t row = std::min(i, call.rows - lanes);
        for (int64_t j = 0; j < call.columns; j += lanes) {
            const int64_t column = std::min(j, call.columns - lanes);
            if constexpr (loads) {
                for (int64_t k = 0; k < lanes; ++k)
                    store(load(from.at<T>(row, column + k)), &square[k * lanes]);
                transpose_square(square.data(), lanes, to.at<float>(row, column), to.row_step / 4);
            } else {
                transpose_square(from.at<float>(row, column), from.row_step / 4, square.data(), lanes);
                for (int64_t k = 0; k < lanes; ++k)
                    store(load(&square[k * lanes]), to.at<T>(row, column + k));
            }
        }
    }
}

template <DType dtype>
void load_tile(const TileCall& call) {
    if (call.result.column_step == 0 && dtype == DType::F32) {
        for (int64_t row = 0; row < call.rows; ++row) {
            const Floats value = splat(*call.operands[0].at<float>(row, 0));
            for (int64_t i = 0; i < block_columns; i += lanes)
                store(value, call.result.at<float>(row, 0) + i);
        }
        return;
    }
    if constexpr (dtype == DType::F32 || dtype == DType::BF16) {
        if (transposes<Element<dtype>>(call, call.operands[0], call.result))
            return transfer_transposing<Element<dtype>, true>(call);
    }
    const bool contiguous = call.operands[0].column_step == sizeof(Element<dtype>);
    transfer<Element<dtype>, float>(call, contiguous, scalar_load, dtype);
}

template <DType dtype>
void store_tile(const TileCall& call) {
    if constexpr (dtype == DType::F32 || dtype == DType::BF16) {
        if (transposes<Element<dtype>>(call, call.result, call.operands[0]))
            return transfer_transposing<Element<dtype>, false>(call);
    }
    const bool contiguous = call.result.column_step == sizeof(Element<dtype>);
    transfer<float, Element<dtype>>(call, contiguous, scalar_store, dtype);
}

void copy_bf16_tile(const TileCall& call) {
    const hn::Repartition<uint16_t, FloatTag> bits;
    const auto [to, operands, rows, columns, operation] = call;
    for (int64_t row = 0; row < rows; ++row) {
        for (int64_t i = 0; i < columns; i += 2 * lanes)
            store_bits(load_bits(bits, operands[0].at<Bf16>(row, i), columns - i), bits, to.at<Bf16>(row, i),
                       columns - i);
    }
}

// Reductions. A tile's own part is combined in float32, and then joins a total in float64.

template <ScalarOp op>
constexpr float identity = op == Add   ? 0
                           : op == Mul ? 1
                           : op == Max ? -std::numeric_limits<float>::infinity()
                                       : std::numeric_limits<float>::infinity();

template <ScalarOp op, class D>
HWY_INLINE void join_totals(D doubles, hn::Vec<D> part, double* totals) {
    const auto old = hn::LoadU(doubles, totals);
    if constexpr (op == Add || op == Mul) {
        hn::StoreU(op == Add ? hn::Add(old, part) : hn::Mul(old, part), doubles, totals);
    } else {
        const auto wins = hn::Or(op == Max ? hn::Lt(old, part) : hn::Lt(part, old), hn::IsNaN(part));
        hn::StoreU(hn::IfThenElse(wins, part, old), doubles, totals);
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

/// Into one total for each row, or one for all.
template <ScalarOp op>
void reduce_rows(const TileCall& call) {
    const auto [totals, operands, rows, columns, operation] = call;
    const hn::CappedTag<double, 1> one_double;
    const int64_t last = (columns - 1) / lanes * lanes;
    const auto within = hn::FirstN(floats, columns - last);
    for (int64_t row = 0; row < rows; ++row) {
        Floats part = hn::IfThenElse(within, fetch(operands[0], row, last), splat(identity<op>));
        const auto at = [&](int64_t column) HWY_ATTR { return fetch(operands[0], row, column); };
        int64_t i = 0;
        // As a tree, so that each turn waits for one result of the turn before.
        for (; i + 4 * lanes <= last; i += 4 * lanes) {
            part = compute<op>(part, compute<op>(compute<op>(at(i), at(i + lanes)),
                                                 compute<op>(at(i + 2 * lanes), at(i + 3 * lanes))));
        }
        for (; i < last; i += lanes) part = compute<op>(part, at(i));
        join_totals<op>(one_double, hn::Set(one_double, fold<op>(part)), totals.at<double>(row, 0));
    }
}

/// Into one total for each column, or one for each element.
template <ScalarOp op>
void reduce_columns(const TileCall& call) {
    const auto [totals, operands, rows, columns, operation] = call;
    const hn::Repartition<double, FloatTag> doubles;
    const int64_t depth = totals.row_step == 0 ? rows : 1;
    for (int64_t row = 0; row < rows; row += depth) {
        for (int64_t column = 0; column < columns; column += lanes) {
            const auto at = [&](int64_t i) HWY_ATTR { return fetch(operands[0], row + i, column); };
            Floats part = at(0);
            int64_t i = 1;
            for (; i + 2 <= depth; i += 2) part = compute<op>(part, compute<op>(at(i), at(i + 1)));
            if (i < depth) part = compute<op>(part, at(i));
            auto* total = totals.at<double>(row, column);
            join_totals<op>(doubles, hn::PromoteLowerTo(doubles, part), total);
            join_totals<op>(doubles, hn::PromoteUpperTo(doubles, part), total + half_lanes);
        }
    }
}

template <ScalarOp op>
void reduce_tile(const TileCall& call) {
    (call.result.column_step == 0 ? reduce_rows<op> : reduce_columns<op>)(call);
}

TileLoop find_float_loop(Operation operation) {
    const auto [op, from, to] = operation;
    if (op == Cast) return find_cast(from, to);
    if (op == Where) return each_vector<where, 0, 1, 2>;
    if (from == DType::Bool) {
        if (op == Not) return each_vector<unary<Not>, 0>;
        return find_binary<Mul, Max, Min, And, Or, Xor, Equal, Less, LessOrEqual>(op);
    }
    if (arity(op) == 2) return find_binary<Add, Sub, Mul, Div, Max, Min, Equal, Less, LessOrEqual>(op);
    return find_unary<Neg, Abs, Sign, Relu, Floor, Ceil, Round, Sqrt, Exp, Log, Tanh, Sigmoid, Erf, Log1p>(
        op);
}

class Loops final : public VectorLoops {
public:
    int64_t vector_floats() const override { return lanes; }

    TileLoop apply(Operation operation) const override {
        const auto [op, from, to] = operation;
        if (has_float_lanes(from) && has_float_lanes(to)) {
            if (const TileLoop loop = find_float_loop(operation)) return loop;
        }
        if (is_integer(from) && from != DType::U64) {
            if (op == Equal) return compare_integers<Equal>;
            if (op == Less) return compare_integers<Less>;
            if (op == LessOrEqual) return compare_integers<LessOrEqual>;
        }
        return scalar_apply(operation);
    }

    TileLoop load(DType dtype) const override {
        if (dtype == DType::F32) return load_tile<DType::F32>;
        if (dtype == DType::Bool) return load_tile<DType::Bool>;
        if (dtype == DType::BF16) return load_tile<DType::BF16>;
        return dtype == DType::F16 && converts_halves ? load_tile<DType::F16> : scalar_load(dtype);
    }

    TileLoop store(DType dtype) const override {
        if (dtype == DType::F32) return store_tile<DType::F32>;
        if (dtype == DType::Bool) return store_tile<DType::Bool>;
        if (dtype == DType::BF16) return store_tile<DType::BF16>;
        return dtype == DType::F16 && converts_halves ? store_tile<DType::F16> : scalar_store(dtype);
    }

    TileLoop copy_bf16() const override { return copy_bf16_tile; }

    TileLoop reduce(Combine combine, DType dtype) const override {
        if (!has_float_lanes(dtype)) return scalar_reduce;
        if (combine == Combine::Sum) return reduce_tile<Add>;
        if (combine == Combine::Product) return reduce_tile<Mul>;
        return combine == Combine::Max ? reduce_tile<Max> : reduce_tile<Min>;
    }
};

}  // namespace

const VectorLoops* target_loops() {
    static const Loops loops;
    return &loops;
}

}  // namespace ortrain::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ortrain::cpu {

HWY_EXPORT(target_loops);

const VectorLoops& VectorLoops::best() { return *HWY_DYNAMIC_DISPATCH(target_loops)(); }

}  // namespace ortrain::cpu
#endif
