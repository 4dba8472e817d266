#pragma once

#include <algorithm>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "ops/collective_kind.h"
#include "ops/flash_options.h"
#include "ops/quantization.h"
#include "ops/window.h"
#include "program/expression.h"
#include "program/view.h"

namespace ortrain {
struct Program;
}

/// The kinds of kernel: all that a provider has to implement.
///
/// No operand is empty. A kernel writes every element of its outputs, and assumes nothing about what they
/// held. Views may have any strides and offset unless their kind says otherwise.
///
/// The operands of a MatMul, Attention, Conv or Pool may mix float32, fp16 and bf16.
/// Sums are then kept in float32 or better. Where one of the two that a MatMul or a Conv multiplies is fp16
/// or bf16, the other may be rounded to that type, and so may the result of a Conv.
namespace ortrain::kernel {

/// Evaluates an expression at every index of the one shape that all its operands have. This is every
/// pointwise chain, copy, fill and reduction.
///
/// An output that combines has stride 0 along the axes that it reduces, and all such outputs of a kernel
/// reduce the same axes. An output that replaces may lie exactly over an input of the same layout.
///
/// A view has the type of its Load or result, except that fp16 or bf16 may stand in for float32.
///
/// For a GPU, the expression may have totals of its rows, which lie along the last axis. So a whole norm or
/// softmax is one Map. Its outputs then combine along all the other axes or not at all, and one that replaces
/// has stride 0 along the last if it takes one number for each row.
struct Map {
    static constexpr std::string_view name = "Map";

    struct Result {
        int instruction = 0;
        Combine combine = Combine::Replace;
    };

    Expression expression;
    std::vector<Result> results;  ///< one for each output

    /// More than one for the same work on several sets of operands, which follow each other. No provider sees
    /// that: it gets the one Map that spans them (multi_tensor.h).
    int sets = 1;

    bool has_row_totals() const {
        return std::ranges::count(expression, Instruction::Kind::Total, &Instruction::kind) > 0;
    }
};

/// A [batch..., m, k] x B [batch..., k, n] -> [batch..., m, n]. The inputs may broadcast their batch axes.
/// Each matrix lies by rows or by columns: one stride is 1, and the other at least the extent that it steps
/// over.
struct MatMul {
    static constexpr std::string_view name = "MatMul";

    /// Work that a provider may leave out, in a MatMul without batch axes. Gradients are often zero in whole
    /// rows: those of padding, and of ignored labels. A NaN that such a zero multiplies need not show.
    enum class Skip : uint8_t {
        Nothing,
        UnwantedRows,  ///< where the next input, bools along m, is false. They count as zero, or as they are
        ZeroRows,      ///< of A, which lies by rows. So does the result, here and above
        ZeroTerms,     ///< zero rows of B, which lies by rows
    };

    bool adds = false;  ///< its third input, which has the result's shape, and may lie exactly under it
    Skip skip = Skip::Nothing;

    /// B is the same in all runs after a PreparedKernel::begin(), so a provider may pack it once.
    bool keeps_b = false;

    /// Only for a provider that dequantizes(). B is then the matrix of these codes, or its transpose, and the
    /// last two inputs are its scales and zero points. There are no batch axes, and the result lies by rows.
    std::optional<Quantization> quantization;
    bool transposes_codes = false;
};

/// softmax(scale * q k^T + bias) v, for q [batch..., m, d], k [batch..., n, d], v [batch..., n, e] and a bias
/// [batch..., m, n]. A key that the bias hides may be left unread, so a NaN in it need not reach the result.
/// Under bf16, a provider may round the probabilities to bf16 before it multiplies by them.
struct Attention {
    static constexpr std::string_view name = "Attention";

    enum class Pass : uint8_t {
        Forward,   ///< q, k, v, bias -> y
        Gradient,  ///< q, k, v, bias, dy -> dq, dk, dv
    };

    Pass pass = Pass::Forward;
    double scale = 1;
    bool zero_if_all_masked = false;  ///< a row of -inf weighs nothing, where it would be NaN

    /// Only for a provider that packs_tokens(). The operands are those of op::PackedAttention, with dy before
    /// the places and the spans, which are dense.
    bool is_packed = false;
};

/// Only for a GPU. The operands are those of op::FlashAttentionPass and op::FlashAttentionGrad, and the bias
/// has the shape of the scores. Factors may be rounded to `factors`, the probabilities among them.
struct FlashAttention {
    static constexpr std::string_view name = "FlashAttention";

    Attention::Pass pass = Attention::Pass::Forward;
    FlashOptions options;

    /// The places of the inputs that follow q, k and v, where it has them.
    static constexpr int bias = 3;
    int seed() const { return bias + int{options.has_bias}; }
    int dy() const { return seed() + int{options.dropout > 0}; }
    int y() const { return dy() + 1; }
    int log_sum_exp() const { return dy() + 2; }
};

/// Images are [batch, channels, spatial...] with 1 to 3 spatial axes, dense and channels-last. Weights are
/// [out channels, in channels / groups, window...], dense and row-major.
struct Conv {
    static constexpr std::string_view name = "Conv";

    enum class Pass : uint8_t {
        Forward,         ///< x, weights -> y
        InputGradient,   ///< dy, weights -> dx
        WeightGradient,  ///< x, dy -> dweights
    };

    Pass pass = Pass::Forward;
    Window window;
    int64_t groups = 1;
};

/// Over images as Conv has them. Padding counts as zero in an average, and takes no part in a maximum.
/// Of equal maxima, the first in the window's row-major order is the one; NaN is larger than any number.
struct Pool {
    static constexpr std::string_view name = "Pool";

    enum class Pass : uint8_t {
        Max,              ///< x -> y
        MaxIndex,         ///< x -> int64, each maximum's index into x as if that were row-major and flat
        MaxGradient,      ///< x, dy -> dx
        Average,          ///< x -> y
        AverageGradient,  ///< dy -> dx
    };

    Pass pass = Pass::Max;
    Window window;
};

/// table [outer, n, inner], int64 indices [m] -> [outer, m, inner].
/// A negative index counts from the end. One outside [-n, n) is an Error.
struct Gather {
    static constexpr std::string_view name = "Gather";
};

/// base [outer, n, inner], indices [m], updates [outer, m, inner] -> the base, with the updates combined into
/// it in their order, though not always one at a time. Indices are as Gather's.
struct Scatter {
    static constexpr std::string_view name = "Scatter";

    Combine combine = Combine::Sum;
};

/// [outer, n, inner] -> the same, where each element combines those up to it along the middle axis.
struct Cumulate {
    static constexpr std::string_view name = "Cumulate";

    Combine combine = Combine::Sum;
};

/// [outer, n, inner] -> int64 [outer, k, inner]: where the k largest or smallest lie along the middle axis,
/// the most extreme first. Equal elements keep their order, and NaN is larger than any number.
struct TopK {
    static constexpr std::string_view name = "TopK";

    bool largest = true;
};

/// int64 [2], the seed and the step -> float32 [n], dense, uniform in [0, 1). Element i is the top 24 bits of
/// word i % 4 of Philox4x32-10, keyed by the seed, at the counter (i / 4 as two words, stream, step).
struct Random {
    static constexpr std::string_view name = "Random";

    uint32_t stream = 0;
    int64_t first = 0;  ///< the i of the output's first element, a multiple of 4
};

/// states..., sequences..., captured values... -> last states..., sequences...
///
/// Runs a Program once for each index of the sequences' first axis. Its inputs and outputs stand for the
/// operands, in order. No provider sees it, but only the kernels of its body (runtime/loop.h). Every operand,
/// and each element of a sequence, is dense, row-major and aligned.
struct Loop {
    static constexpr std::string_view name = "Loop";

    /// In bytes. It is enough for every provider.
    static constexpr int64_t alignment = 16;

    std::shared_ptr<const Program> body;  ///< without state or constants
    int64_t trips = 0;
    int states = 0;
    int sequences = 0;  ///< among the inputs
    bool reverse = false;
};

/// A collective between ranks, which no provider sees: Collectives carries it out (collectives.h).
///
/// The operands are whole buffers. Where there are several they lie back to back, and go as one array with
/// the padding between them. A Start and its Finish have the same operands, which nothing touches in between.
/// The last on each side is a token, by which each waits for the one before.
struct Collective {
    static constexpr std::string_view name = "Collective";

    enum class Stage : uint8_t { Whole, Start, Finish };

    CollectiveKind kind = CollectiveKind::AllReduce;
    Stage stage = Stage::Whole;
};

}  // namespace ortrain::kernel

namespace ortrain {

using KernelKind = std::variant<kernel::Map, kernel::MatMul, kernel::Attention, kernel::FlashAttention,
                                kernel::Conv, kernel::Pool, kernel::Gather, kernel::Scatter, kernel::Cumulate,
                                kernel::TopK, kernel::Random, kernel::Loop, kernel::Collective>;

/// One launch: what to compute, from which views into which.
struct Kernel {
    KernelKind kind;
    std::vector<View> inputs;
    std::vector<View> outputs;
    std::string origin;  ///< the model's node that it stems from, for errors and profiles

    /// Lists of inputs whose buffers must lie back to back in that order, each aligned. Two lists of one
    /// kernel name different inputs.
    std::vector<std::vector<int>> groups;

    std::string_view name() const {
        return std::visit([](const auto& held) { return held.name; }, kind);
    }
};

}  // namespace ortrain
