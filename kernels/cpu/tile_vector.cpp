#include "kernels/cpu/targets.h"
#include "kernels/cpu/tile.h"
#include "kernels/cpu/wrapping.h"
#include "kernels/reference/scalar.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/tile_vector.cpp"
#include <hwy/foreach_target.h>

#include "kernels/cpu/tile-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ortrain::cpu::HWY_NAMESPACE {
namespace {

using enum ScalarOp;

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
    const int64_t trips = down ? call.rows : blocks;
    const int64_t result_step = inner_step(call.result);
    const std::array steps{inner_step(call.operands[k])...};
    for (int64_t line = 0, lines = down ? blocks : call.rows; line < lines; ++line) {
        std::byte* result = call.result.data + line * outer_step(call.result);
        std::array operands{(call.operands[k].data + line * outer_step(call.operands[k]))...};
        for (int64_t trip = 0; trip < trips;
             ++trip, result += result_step, ((operands[k] += steps[k]), ...)) {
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

/// Null for an operation that has no vector formula.
template <ScalarOp op>
constexpr TileLoop vector_loop() {
    if constexpr (!std::is_void_v<decltype(compute<op>(Floats()))>) return each_vector<unary<op>, 0>;
    if constexpr (!std::is_void_v<decltype(compute<op>(Floats(), Floats()))>)
        return each_vector<binary<op>, 0, 1>;
    return nullptr;
}

constexpr std::array vector_loops{
#define SCALAR_OP(name, ...) vector_loop<ScalarOp::name>(),
#include "ops/scalar.def"
};

/// Half a vector of truths, from a whole one of each operand.
template <ScalarOp op>
HWY_INLINE auto compare_half(const int64_t* left, const int64_t* right) {
    const auto a = hn::LoadU(longs, left);
    const auto b = hn::LoadU(longs, right);
    const auto holds = op == Equal ? hn::Eq(a, b) : op == Less ? hn::Lt(a, b) : hn::Le(a, b);
    return hn::IfThenElseZero(hn::DemoteMaskTo(half_floats, longs, holds), hn::Set(half_floats, 1));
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

// Between float32 and integers.

/// Calls `visit(row, column)` for each vector of floats.
HWY_INLINE void for_each_vector(const TileCall& call, const auto& visit) {
    for (int64_t row = 0; row < call.rows; ++row) {
        for (int64_t column = 0; column < call.columns; column += lanes) visit(row, column);
    }
}

/// A tile with a NaN, or a number beyond int32, is done again by the scalar loop.
void truncate_floats(const TileCall& shared) {
    const TileCall call = shared;
    if (call.result.column_step == 0) return scalar_apply(call.operation)(call);
    const Wrapping wrap(call.operation.to);
    const auto mask = hn::Set(longs, static_cast<int64_t>(wrap.mask));
    const auto bias = hn::Set(longs, static_cast<int64_t>(wrap.bias));
    const auto wrapped = [&](auto x) HWY_ATTR { return hn::Sub(hn::And(hn::Add(x, bias), mask), bias); };
    auto fit = hn::FirstN(floats, lanes);
    for_each_vector(call, [&](int64_t row, int64_t column) HWY_ATTR {
        const Floats x = load(call.operands[0].at<float>(row, column), call.columns - column);
        const auto fits = hn::Lt(hn::Abs(x), splat(0x1p31F));
        const auto whole = hn::ConvertInRangeTo(ints, hn::IfThenElseZero(fits, x));
        auto* result = call.result.at<int64_t>(row, column);
        hn::StoreU(wrapped(hn::PromoteLowerTo(longs, whole)), longs, result);
        hn::StoreU(wrapped(hn::PromoteUpperTo(longs, whole)), longs, result + half_lanes);
        fit = hn::And(fit, fits);
    });
    if (!hn::AllTrue(floats, fit)) scalar_apply(call.operation)(call);
}

/// For the integers that int32 holds.
void float_small_integers(const TileCall& shared) {
    const TileCall call = shared;
    if (call.result.column_step == 0) return scalar_apply(call.operation)(call);
    for_each_vector(call, [&](int64_t row, int64_t column) HWY_ATTR {
        const auto* halves = call.operands[0].at<int32_t>(row, column);
        const auto low = hn::ConcatEven(ints, hn::LoadU(ints, halves + lanes), hn::LoadU(ints, halves));
        store(hn::ConvertTo(floats, low), call.result.at<float>(row, column));
    });
}

// Functions that float32 would compute too roughly, and that therefore go through float64.

using Doubles = hn::Vec<decltype(doubles)>;

/// Whether Highway's function holds there. `b` is the exponent of a Pow.
template <ScalarOp op>
HWY_INLINE auto is_in_domain(Floats a, Floats b) {
    if constexpr (op == Pow) return hn::And(hn::Gt(a, splat(0)), hn::And(hn::IsFinite(a), hn::IsFinite(b)));
    return hn::Lt(hn::Abs(a), splat(30000));
}

template <ScalarOp op>
HWY_INLINE Doubles compute_doubles(Doubles a, Doubles b) {
    const Doubles beyond_floats = hn::Set(doubles, 200);
    if constexpr (op == Sin) return hn::Sin(doubles, a);
    if constexpr (op == Cos) return hn::Cos(doubles, a);
    return hn::Exp(doubles,
                   hn::Clamp(hn::Mul(b, hn::Log(doubles, a)), hn::Neg(beyond_floats), beyond_floats));
}

template <ScalarOp op>
void through_doubles(const TileCall& shared) {
    const TileCall call = shared;
    if (call.result.column_step == 0) return scalar_apply(call.operation)(call);
    for_each_vector(call, [&](int64_t row, int64_t column) HWY_ATTR {
        const Floats a = fetch(call.operands[0], row, column);
        const Floats b = fetch(call.operands[arity(op) - 1], row, column);
        const auto inside = is_in_domain<op>(a, b);
        const Floats x = hn::IfThenElse(inside, a, splat(1));
        const Floats y = hn::IfThenElse(inside, b, splat(1));
        const auto lower =
            compute_doubles<op>(hn::PromoteLowerTo(doubles, x), hn::PromoteLowerTo(doubles, y));
        const auto upper =
            compute_doubles<op>(hn::PromoteUpperTo(doubles, x), hn::PromoteUpperTo(doubles, y));
        auto* result = call.result.at<float>(row, column);
        store(hn::Combine(floats, hn::DemoteTo(half_floats, upper), hn::DemoteTo(half_floats, lower)),
              result);
        auto outside = hn::AndNot(inside, hn::FirstN(floats, std::min(lanes, call.columns - column)));
        for (; !hn::AllFalse(floats, outside); outside = hn::AndNot(hn::SetOnlyFirst(outside), outside)) {
            const size_t lane = hn::FindKnownFirstTrue(floats, outside);
            result[lane] = static_cast<float>(
                reference::float_arithmetic(op, hn::ExtractLane(a, lane), hn::ExtractLane(b, lane)));
        }
    });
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
constexpr bool converts_fp16 = HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_AVX3 || is_neon;

template <DType dtype>
HWY_INLINE Floats rounded(Floats x) {
    return hn::PromoteTo(floats, hn::DemoteTo(hn::Rebind<Element<dtype>, FloatTag>(), x));
}

/// Widening rounds too, since the lane of an fp16 or bf16 may hold more precision than a Cast lets through.
TileLoop find_cast(DType from, DType to) {
    if (from != DType::F32 && to != DType::F32) return nullptr;
    if (to == DType::Bool) return each_vector<is_nonzero, 0>;
    if (from == DType::BF16 || to == DType::BF16) return each_vector<rounded<DType::BF16>, 0>;
    return converts_fp16 ? each_vector<rounded<DType::F16>, 0> : nullptr;
}

/// The last vector of each row overlaps the one before it.
template <class From, class To>
HWY_INLINE void transfer(const TileCall& call, bool contiguous, TileLoop (*scalar)(DType), DType dtype) {
    const Tile from = call.operands[0];
    const Tile to = call.result;
    const int64_t rows = call.rows;
    const int64_t last = call.columns - lanes;
    if (contiguous && last >= 0) {
        for (int64_t row = 0; row < rows; ++row) {
            for (int64_t column = 0; column < last; column += lanes) {
                if constexpr (hwy::IsSame<From, Bf16>())
                    __builtin_prefetch(from.at<From>(row, column) + 1024);
                store_elements(load_elements(from.at<From>(row, column)), to.at<To>(row, column));
            }
            store_elements(load_elements(from.at<From>(row, last)), to.at<To>(row, last));
        }
        return;
    }
    if constexpr (requires { store(load(from.at<From>(0, 0), 1), to.at<To>(0, 0), 1); }) {
        for (int64_t row = 0, count = call.columns; contiguous && row < rows; ++row)
            store(load(from.at<From>(row, 0), count), to.at<To>(row, 0), count);
        if (contiguous) return;
    }
    scalar(dtype)(call);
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

template <class T>
void load_splats(const TileCall& call) {
    const auto [to, operands, rows, columns, operation] = call;
    for (int64_t row = 0; row < rows; ++row) {
        const Floats value = splat(*operands[0].at<T>(row, 0));
        for (int64_t i = 0; i < block_columns; i += lanes) store(value, to.at<float>(row, 0) + i);
    }
}

template <DType dtype>
void load_tile(const TileCall& call) {
    if constexpr (dtype == DType::F32 || dtype == DType::Bool) {
        if (call.result.column_step == 0) return load_splats<Element<dtype>>(call);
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

/// Quantized weights come this way.
template <class T, DType dtype>
void load_bytes(const TileCall& shared) {
    const TileCall call = shared;
    if (call.operands[0].column_step != 1 || call.columns < half_lanes) return scalar_load(dtype)(call);
    for (int64_t row = 0; row < call.rows; ++row) {
        for (int64_t i = 0; i < call.columns; i += half_lanes) {
            const int64_t column = std::min(i, call.columns - half_lanes);
            const auto bytes =
                hn::LoadU(hn::Rebind<T, decltype(longs)>(), call.operands[0].at<T>(row, column));
            hn::StoreU(hn::PromoteTo(longs, bytes), longs, call.result.at<int64_t>(row, column));
        }
    }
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

TileLoop find_float_loop(Operation operation) {
    const auto [op, from, to] = operation;
    if (op == Cast) return find_cast(from, to);
    if (op == Where) return each_vector<where, 0, 1, 2>;
    if (op == Sin) return through_doubles<Sin>;
    if (op == Cos) return through_doubles<Cos>;
    if (op == Pow) return through_doubles<Pow>;
    return vector_loops.at(static_cast<size_t>(op));
}

class Loops final : public VectorLoops {
public:
    int64_t vector_floats() const override { return lanes; }

    TileLoop apply(Operation operation) const override {
        const auto [op, from, to] = operation;
        if (has_float_lanes(from) && has_float_lanes(to)) {
            if (const TileLoop loop = find_float_loop(operation)) return loop;
        }
        if (op == Cast && (from == DType::F32 || from == DType::Bool) && is_integer(to))
            return truncate_floats;
        if (op == Cast && to == DType::F32 && is_integer(from) && size_of(from) <= 4 && from != DType::U32)
            return float_small_integers;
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
        if (dtype == DType::I8) return load_bytes<int8_t, DType::I8>;
        if (dtype == DType::U8) return load_bytes<uint8_t, DType::U8>;
        return dtype == DType::F16 && converts_fp16 ? load_tile<DType::F16> : scalar_load(dtype);
    }

    TileLoop store(DType dtype) const override {
        if (dtype == DType::F32) return store_tile<DType::F32>;
        if (dtype == DType::Bool) return store_tile<DType::Bool>;
        if (dtype == DType::BF16) return store_tile<DType::BF16>;
        return dtype == DType::F16 && converts_fp16 ? store_tile<DType::F16> : scalar_store(dtype);
    }

    TileLoop copy_bf16() const override { return copy_bf16_tile; }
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
