#pragma once

#include "kernels/cpu/engine.h"

/// The bf16 engines that compute in vector registers. Each is null if the build lacks its
/// target, and may be used only if the processor has its instructions.
namespace ortrain::cpu {

struct SimdEngines {
    const Engine* bf16 = nullptr;   ///< vdpbf16ps, which the baseline emulates
    const Engine* vnni = nullptr;   ///< vpdpwssd
    const Engine* int16 = nullptr;  ///< vpmaddwd
    const Engine* fma = nullptr;    ///< float32 arithmetic, on operands that are widened as they are packed
};

SimdEngines avx512_engines();
SimdEngines avx2_engines();
SimdEngines baseline_engines();

/// c = factor * sums + addend, for matrices that a bf16 engine writes.
void write_sums(const Matrix& sums, float factor, const StoredMatrix& addend, const StoredMatrix& c);

}  // namespace ortrain::cpu
