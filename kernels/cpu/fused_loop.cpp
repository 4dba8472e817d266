#include "kernels/cpu/fused_loop.h"

#include "base/error.h"

#if defined(__x86_64__) && !defined(_WIN32)
#include <xbyak/xbyak.h>
#include <xbyak/xbyak_util.h>

#include <algorithm>
#include <bit>
#include <map>
#include <memory>
#include <mutex>
#include <span>

#include "kernels/cpu/functions.h"

namespace ortrain::cpu {
namespace {

using enum ScalarOp;
using Xbyak::Ymm;

constexpr int prefetch_distance = 4096;

enum class Isa : uint8_t { Avx2, Avx512, Avx512Bf16 };

/// The predicates of vcmpps.
enum class Predicate : uint8_t { Equal, Less, LessOrEqual, Unordered, NotEqual };

/// The modes of vroundps.
enum class Rounding : uint8_t { ToEven, Down, Up };

class Assembler : public Xbyak::CodeGenerator {
public:
    Assembler(const Formula& formula, Isa isa)
        : CodeGenerator(
              4096 + 768 * (formula.inputs.size() + formula.operations.size() + formula.outputs.size()),
              Xbyak::DontSetProtectRWE),
          isa_(isa),
          formula_(formula),
          inputs_(static_cast<int>(formula.inputs.size())) {
        enter();
        Xbyak::Label row;
        Xbyak::Label block;
        L(row);
        xor_(column_, column_);
        L(block);
        for (offset_ = 0; offset_ < block_columns; offset_ += vector_bytes_ / 4) emit_vector();
        for (const int tile : streams_) prefetcht0(ptr[element_of(tile) + prefetch_distance]);
        add(column_, block_columns);
        cmp(column_, columns_);
        jl(block, T_NEAR);
        for (const auto& [tile, pointer] : pointers_)
            add(pointer, ptr[tiles_ + tile * sizeof(Tile) + offsetof(Tile, row_step)]);
        dec(rows_);
        jg(row, T_NEAR);
        leave_with_constants();
        setProtectModeRE();
    }

private:
    /// An operation's result. A comparison leaves a mask, which becomes 0 or 1 only if that is needed.
    struct Held {
        Ymm ymm;
        bool is_mask = false;
    };

    // ---- The frame ----

    void enter() {
        for (const Xbyak::Reg64& saved : saved_) push(saved);
        std::vector spare{rcx, r8, r9, r10, r11};
        spare.insert(spare.end(), saved_.begin(), saved_.end());
        sub(rsp, inputs_ * vector_bytes_);
        for (int tile = 0; tile < inputs_ + std::ssize(formula_.outputs); ++tile) {
            const Xbyak::Address data = ptr[tiles_ + tile * sizeof(Tile) + offsetof(Tile, data)];
            if (tile < inputs_ && formula_.inputs[tile].kind == Formula::Kind::Uniform) {
                mov(column_, data);
                vmovups(first_, ptr[column_]);
                vmovups(ptr[rsp + tile * vector_bytes_], first_);
                continue;
            }
            mov(pointers_[tile] = spare.at(pointers_.size()), data);
            if (tile < inputs_ ? formula_.inputs[tile].kind == Formula::Kind::Stream
                               : formula_.outputs[tile - inputs_].streams)
                streams_.push_back(tile);
        }
    }

    void leave_with_constants() {
        add(rsp, inputs_ * vector_bytes_);
        for (auto saved = saved_.rbegin(); saved != saved_.rend(); ++saved) pop(*saved);
        vzeroupper();
        ret();
        align(vector_bytes_);
        for (auto& [bits, label] : constants_) {
            L(label);
            for (int lane = 0; lane < vector_bytes_ / 4; ++lane) dd(bits);
        }
    }

    // ---- What AVX2 and AVX-512 spell differently ----

    Ymm vector(int index) const { return isa_ == Isa::Avx2 ? Ymm(index) : Xbyak::Zmm(index); }

    /// With AVX-512, each of the first few vector registers has an opmask that holds a mask in its place.
    bool has_opmask(const Ymm& y) const { return isa_ != Isa::Avx2 && y.getIdx() < 6; }
    Xbyak::Opmask opmask_of(const Ymm& y) const { return has_opmask(y) ? Xbyak::Opmask(2 + y.getIdx()) : k1; }

    /// A mask has all bits set in the lanes where it holds.
    void compare(Predicate predicate, const Ymm& y, const Ymm& a, const Xbyak::Operand& b) {
        if (isa_ == Isa::Avx2) return vcmpps(y, a, b, static_cast<uint8_t>(predicate));
        vcmpps(opmask_of(y), a, b, static_cast<uint8_t>(predicate));
        if (!has_opmask(y)) vpmovm2d(y, k1);
    }

    void select(const Ymm& y, const Ymm& condition, const Ymm& yes, const Ymm& no) {
        if (isa_ == Isa::Avx2) return vblendvps(y, no, yes, condition);
        if (!has_opmask(condition)) vpmovd2m(k1, condition);
        vblendmps(y | opmask_of(condition), no, yes);
    }

    void zero_or_one(const Ymm& y, const Ymm& condition) {
        has_opmask(condition) ? vmovaps(y | opmask_of(condition) | T_z, constant(1))
                              : vandps(y, condition, constant(1));
    }

    void round(const Ymm& y, const Ymm& x, Rounding rounding) {
        const auto mode = static_cast<uint8_t>(rounding);
        isa_ == Isa::Avx2 ? vroundps(y, x, mode) : vrndscaleps(y, x, mode);
    }

    /// y = x 2^n, for x near 1 and a whole n. It may overwrite both.
    void scale(const Ymm& y, const Ymm& x, const Ymm& n) {
        if (isa_ != Isa::Avx2) return vscalefps(y, x, n);
        // In two halves, since 2^n itself may be out of range.
        vcvtps2dq(n, n);
        vpsrad(y, n, 1);
        vpsubd(n, n, y);
        for (const Ymm& half : {n, y}) {
            vpaddd(half, half, bits(127));
            vpslld(half, half, 23);
        }
        vmulps(x, x, n);
        vmulps(y, x, y);
    }

    /// Leaves x, rounded to the nearest bfloat16 with ties to even, in the lower half of each lane of
    /// `second_`. It may overwrite `third_`.
    void round_to_bf16(const Ymm& x) {
        if (isa_ == Isa::Avx512Bf16) {
            vcvtneps2bf16(Ymm(second_.getIdx()), x);
            return vpmovzxwd(second_, Ymm(second_.getIdx()));
        }
        vpsrld(second_, x, 16);
        vandps(second_, second_, bits(1));
        vpaddd(second_, second_, bits(0x7fff));
        vpaddd(second_, second_, x);
        compare(Predicate::Unordered, third_, x, x);
        vorps(second_, second_, third_);  // all ones is a NaN
        vpsrld(second_, second_, 16);
    }

    void store_bf16(const Xbyak::Address& to, const Ymm& x) {
        const Ymm half(second_.getIdx());
        if (isa_ == Isa::Avx512Bf16) {
            vcvtneps2bf16(half, x);
            return vmovups(to, half);
        }
        round_to_bf16(x);
        if (isa_ == Isa::Avx512) return vpmovdw(to, second_);
        vpackusdw(half, half, half);
        vpermq(half, half, 0b1000);
        vmovups(to, Xbyak::Xmm(half.getIdx()));
    }

    // ---- Operands ----

    Xbyak::Address bits(uint32_t each_lane) { return ptr[rip + constants_[each_lane]]; }
    Xbyak::Address constant(float each_lane) { return bits(std::bit_cast<uint32_t>(each_lane)); }

    bool is_bf16(int tile) const {
        return tile < inputs_ ? formula_.inputs[tile].is_bf16 : formula_.outputs[tile - inputs_].is_bf16;
    }

    Xbyak::RegExp element_of(int tile, int offset = 0) const {
        const int bytes = is_bf16(tile) ? 2 : 4;
        return pointers_.at(tile) + column_ * bytes + offset * bytes;
    }

    Xbyak::Address address_of(int tile) const {
        if (!pointers_.contains(tile)) return ptr[rsp + tile * vector_bytes_];
        return ptr[element_of(tile, offset_)];
    }

    void load(const Ymm& y, int input) {
        if (formula_.inputs[input].kind == Formula::Kind::PerRow)
            return vbroadcastss(y, ptr[pointers_.at(input)]);
        if (!is_bf16(input)) return vmovups(y, address_of(input));
        vpmovzxwd(y, address_of(input));
        vpslld(y, y, 16);
    }

    /// A register that holds the value as a number, which is `scratch` unless it has one.
    Ymm number(int value, const Ymm& scratch) {
        if (value >= inputs_ && !held_.at(value).is_mask) return held_.at(value).ymm;
        value < inputs_ ? load(scratch, value) : zero_or_one(scratch, held_.at(value).ymm);
        return scratch;
    }

    Ymm mask(int value, const Ymm& scratch) {
        if (value >= inputs_ && held_.at(value).is_mask) return held_.at(value).ymm;
        compare(Predicate::NotEqual, scratch, number(value, scratch), constant(0));
        return scratch;
    }

    // ---- Functions, as vector_math-inl.h has them. They overwrite all three scratch registers. ----

    /// A NaN stays. It overwrites `second_`.
    void clamp(const Ymm& y, const Ymm& x, float lowest, float highest) {
        vmovaps(second_, constant(lowest));
        vmaxps(y, second_, x);
        vmovaps(second_, constant(highest));
        vminps(y, second_, y);
    }

    void polynomial(const Ymm& y, const Ymm& x, std::span<const float> coefficients) {
        vmovaps(y, constant(coefficients.front()));
        for (const float next : coefficients.subspan(1)) vfmadd213ps(y, x, constant(next));
    }

    void emit_exp(const Ymm& y, const Ymm& x) {
        using functions::Exponential;
        const Ymm& r = first_;
        const Ymm& n = second_;
        clamp(r, x, Exponential::lowest, Exponential::highest);
        vmulps(n, r, constant(Exponential::log2e));
        round(n, n, Rounding::ToEven);
        for (const float part : Exponential::ln2) vfnmadd231ps(r, n, constant(part));
        polynomial(third_, r, Exponential::series);
        scale(y, third_, n);
    }

    void emit_sigmoid(const Ymm& y, const Ymm& x) {
        vxorps(first_, x, constant(-0.0F));
        emit_exp(y, first_);
        vmovaps(first_, constant(1));
        vaddps(y, first_, y);
        vdivps(y, first_, y);
    }

    void emit_curve(const auto& curve, const Ymm& y, const Ymm& x) {
        const Ymm& square = second_;
        clamp(y, x, -curve.limit, curve.limit);
        vmulps(square, y, y);
        polynomial(first_, square, curve.p);
        polynomial(third_, square, curve.q);
        vmulps(y, y, first_);
        vdivps(y, y, third_);
        clamp(y, y, -1, 1);
    }

    // ---- Operations ----

    void emit_unary(ScalarOp op, const Ymm& y, const Ymm& x) {
        switch (op) {
            case Cast: return vmovaps(y, x);
            case Neg: return vxorps(y, x, constant(-0.0F));
            case Sqrt: return vsqrtps(y, x);
            case Exp: return emit_exp(y, x);
            case Sigmoid: return emit_sigmoid(y, x);
            case Erf: return emit_curve(functions::erf, y, x);
            case Tanh: return emit_curve(functions::tanh, y, x);
            case Round: return round(y, x, Rounding::ToEven);
            case Floor: return round(y, x, Rounding::Down);
            case Ceil: return round(y, x, Rounding::Up);
            case Not: return compare(Predicate::Equal, y, x, constant(0));
            default: vmovaps(second_, constant(op == Abs ? -0.0F : 0.0F));
        }
        op == Abs ? vandnps(y, second_, x) : vmaxps(y, second_, x);
    }

    void emit_binary(ScalarOp op, const Ymm& y, const Ymm& a, const Ymm& b) {
        switch (op) {
            case Add: return vaddps(y, a, b);
            case Sub: return vsubps(y, a, b);
            case And:
            case Mul: return vmulps(y, a, b);
            case Div: return vdivps(y, a, b);
            case Or: return vmaxps(y, a, b);
            case Xor: return compare(Predicate::NotEqual, y, a, b);
            case Equal: return compare(Predicate::Equal, y, a, b);
            case Less: return compare(Predicate::Less, y, a, b);
            case LessOrEqual: return compare(Predicate::LessOrEqual, y, a, b);
            default: op == Max ? vmaxps(first_, b, a) : vminps(first_, b, a);
        }
        // Those two instructions pass on a NaN only from their last operand.
        compare(Predicate::Unordered, third_, b, b);
        select(y, third_, b, first_);
    }

    Held emit(const Formula::Operation& operation, const Ymm& y) {
        const auto [op, operands, rounds] = operation;
        if (rounds) {
            round_to_bf16(number(operands[0], first_));
            vpslld(y, second_, 16);
        } else if (op == Where) {
            const Ymm condition = mask(operands[0], first_);
            const Ymm yes = number(operands[1], second_);
            select(y, condition, yes, number(operands[2], third_));
        } else if (const Ymm a = number(operands[0], first_); arity(op) == 1) {
            emit_unary(op, y, a);
        } else {
            emit_binary(op, y, a, number(operands[1], second_));
        }
        return {y, is_comparison(op) || op == Not || op == Xor};
    }

    bool is_read_after(int value, int index) const {
        const auto reads = [&](const Formula::Operation& later) {
            return std::ranges::count(std::span(later.operands).first(arity(later.op)), value) > 0;
        };
        return std::ranges::any_of(std::span(formula_.operations).subspan(index + 1), reads) ||
               std::ranges::count(formula_.outputs, value, &Formula::Output::value) > 0;
    }

    /// A register whose value no operation after this one needs.
    Ymm vacant_register(int index) const {
        std::array<bool, Formula::most_live_values> taken{};
        for (const auto& [value, held] : held_) taken.at(held.ymm.getIdx()) |= is_read_after(value, index);
        const auto* vacant = std::ranges::find(taken, false);
        ensure(vacant != taken.end(), "a formula has too many live values");
        return vector(static_cast<int>(vacant - taken.begin()));
    }

    /// All stores come last, so an output may lie over an input.
    void emit_vector() {
        held_.clear();
        for (int i = 0; i < std::ssize(formula_.operations); ++i) {
            const Held result = emit(formula_.operations[i], vacant_register(i));
            held_[inputs_ + i] = result;
        }
        for (int i = 0; i < std::ssize(formula_.outputs); ++i) {
            const Formula::Output& output = formula_.outputs[i];
            const Ymm value = number(output.value, first_);
            if (output.adds) vaddps(first_, value, address_of(inputs_ + i));
            output.is_bf16 ? store_bf16(address_of(inputs_ + i), value)
                           : vmovups(address_of(inputs_ + i), output.adds ? first_ : value);
        }
    }

    const Isa isa_;
    const int vector_bytes_ = isa_ == Isa::Avx2 ? 32 : 64;
    const Xbyak::Reg64 tiles_ = rdi;
    const Xbyak::Reg64 rows_ = rsi;
    const Xbyak::Reg64 columns_ = rdx;
    const Xbyak::Reg64 column_ = rax;
    const std::array<Xbyak::Reg64, 6> saved_{rbx, rbp, r12, r13, r14, r15};
    const Ymm first_ = vector(13);
    const Ymm second_ = vector(14);
    const Ymm third_ = vector(15);
    std::map<uint32_t, Xbyak::Label> constants_;  ///< by the bits of each lane

    Formula formula_;
    int inputs_;
    int offset_ = 0;                        ///< of the vector within its block, in elements
    std::map<int, Xbyak::Reg64> pointers_;  ///< by tile
    std::vector<int> streams_;
    std::map<int, Held> held_;  ///< by value
};

Isa best_isa() {
    static const bool has_bf16 = Xbyak::util::Cpu().has(Xbyak::util::Cpu::tAVX512_BF16);
    if (VectorLoops::best().vector_floats() < 16) return Isa::Avx2;
    return has_bf16 ? Isa::Avx512Bf16 : Isa::Avx512;
}

/// A hardened system may forbid it.
bool may_make_code() {
    try {
        compile_loop({});
        return true;
    } catch (const Xbyak::Error&) {
        return false;
    }
}

}  // namespace

bool is_fusible(Operation operation) {
    static const bool allowed = may_make_code();
    constexpr std::array fusible{Neg,   Abs,  Relu, Sqrt,  Exp,  Sigmoid,     Erf,  Tanh, Round,
                                 Floor, Ceil, Not,  Add,   Sub,  Mul,         Div,  Max,  Min,
                                 And,   Or,   Xor,  Equal, Less, LessOrEqual, Where};
    if (!allowed || VectorLoops::best().vector_floats() < 8) return false;
    return rounds_to_bf16(operation) || (has_float_lanes(operation.from) && has_float_lanes(operation.to) &&
                                         std::ranges::count(fusible, operation.op) > 0);
}

FusedLoop compile_loop(const Formula& formula) {
    static std::mutex mutex;
    static std::map<std::pair<Formula, Isa>, std::unique_ptr<Assembler>> compiled;
    const Isa isa = best_isa();
    const std::scoped_lock lock(mutex);
    std::unique_ptr<Assembler>& code = compiled[{formula, isa}];
    if (!code) code = std::make_unique<Assembler>(formula, isa);
    return code->getCode<FusedLoop>();
}

}  // namespace ortrain::cpu

#else
namespace ortrain::cpu {

bool is_fusible(Operation /*operation*/) { return false; }
FusedLoop compile_loop(const Formula& /*formula*/) { bug("this processor has no fused loops"); }

}  // namespace ortrain::cpu
#endif
