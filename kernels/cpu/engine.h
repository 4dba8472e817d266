#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "kernels/cpu/sgemm.h"
#include "kernels/cpu/stored_matrix.h"

/// The GEMM engines. MatMul, attention and the convolutions are written once, against this interface.
///
/// Packed operands are made of 32-bit words: one float32, or two 16-bit numbers that are neighbours along K.
namespace ortrain::cpu {

/// Packed A: a row of words for each row. The float32 engine also takes a matrix where it lies.
struct PackedA {
    Matrix words;
    float* scales = nullptr;  ///< of each row, for the int16 engines

    PackedA band(Range rows) const { return {words.band(rows), scales + rows.begin}; }
};

struct Engine {
    std::string_view name;

    /// The numbers in a word.
    int64_t per_word = 1;

    /// The rows of a tile of C, and the multiple to which K is padded with zeros.
    int64_t mr = 1;
    int64_t kr = 1;

    /// The rate of its multiply-adds, over that of float32.
    double speed = 1;

    /// With a smaller M, N or K, packing costs more than that speed repays.
    int64_t least_extent = 0;

    void (*pack_a)(const StoredMatrix& a, const PackedA& into) = nullptr;
    void (*pack_b)(const StoredMatrix& b, const PackedB& into) = nullptr;

    /// c = a b + addend, tile by tile, where an addend without data is zero. K is that of `a`.
    void (*multiply)(const PackedA& a, const PackedB& b, const StoredMatrix& addend, const StoredMatrix& c,
                     const Prefetch& prefetch) = nullptr;

    bool is_float32() const;
    int64_t words(int64_t depth) const { return divide_up(depth, kr) * kr / per_word; }

    /// Whether the engine takes the matrix as A or B, and whether as the addend or C.
    bool packs(const StoredMatrix& matrix) const;
    bool writes(const StoredMatrix& matrix) const;

    /// The floats that packed operands take, and their layout in that much room.
    int64_t packed_a_floats(int64_t rows, int64_t depth) const;
    int64_t packed_b_floats(int64_t depth, int64_t columns) const;
    PackedA a_layout(int64_t rows, int64_t depth, float* room) const;
    PackedB b_layout(int64_t depth, int64_t columns, float* room) const;

    /// The float32 engine leaves a plain A where it lies.
    PackedA packed_a(const StoredMatrix& a, float* room) const;
    PackedB packed_b(const StoredMatrix& b, float* room) const;
};

/// The float32 engine takes any operands, but is made for float32 ones. All other engines are bf16 engines.
extern const Engine float32_engine;

inline bool Engine::is_float32() const { return this == &float32_engine; }

/// The engine for a GEMM on these operands: float32 unless one is bfloat16. It depends on their shapes
/// and on the processor's model, and never on a timing.
const Engine& choose_engine(const StoredMatrix& a, const StoredMatrix& b);

/// The engines that this processor can run, whether or not they are fast on it.
std::vector<const Engine*> runnable_engines();

/// Makes every bfloat16 GEMM that is prepared from now on use the engine, as ORTRAIN_GEMM_ENGINE does by
/// name. Null restores the choice by processor.
void force_engine(const Engine* engine);

/// Whether the engine agrees with float32 on GEMMs that reach every path of its packing and its tiles.
bool passes_self_check(const Engine& engine);

/// A sentence for each engine that failed its self-check since the last call, and so was passed over.
std::vector<std::string> take_engine_warnings();

}  // namespace ortrain::cpu
