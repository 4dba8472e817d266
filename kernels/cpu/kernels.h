#pragma once

#include <array>
#include <functional>
#include <memory>

#include "program/provider.h"

/// The CPU provider's kernels. cpu.cpp says which element types reach each of them.
namespace ortrain::cpu {

std::unique_ptr<PreparedKernel> prepare_map(const Kernel& kernel, int threads);
std::unique_ptr<PreparedKernel> prepare_matmul(const Kernel& kernel, int threads);
std::unique_ptr<PreparedKernel> prepare_attention(const Kernel& kernel, int threads);
std::unique_ptr<PreparedKernel> prepare_conv(const Kernel& kernel, int threads);
std::unique_ptr<PreparedKernel> prepare_pool(const Kernel& kernel, int threads);
std::unique_ptr<PreparedKernel> prepare_gather(const Kernel& kernel, int threads);
std::unique_ptr<PreparedKernel> prepare_scatter(const Kernel& kernel, int threads);
std::unique_ptr<PreparedKernel> prepare_random(const Kernel& kernel, int threads);

/// For a MatMul that keeps its B. Null where that is not worth while.
std::unique_ptr<PreparedKernel> prepare_kept_matmul(const Kernel& kernel, int threads);

/// Which operands a kernel takes in bfloat16, counting its output after its inputs.
using Bf16Operands = std::array<bool, 3>;
Bf16Operands bf16_operands_of_pool(const Kernel& kernel);

/// Lets a Conv or a Pool have operands in fp16 or bf16. Any that the kernel does not take get copies in
/// float32.
using Prepare = std::function<std::unique_ptr<PreparedKernel>(const Kernel&, int threads)>;
std::unique_ptr<PreparedKernel> prepare_widened(const Kernel& kernel, int threads, const Prepare& prepare,
                                                const Bf16Operands& takes);

Peaks measure_peaks(int threads);
double sample_flops(int threads);

/// Regions of a workspace start at multiples of this, so that threads share no cache line.
constexpr int64_t cache_line = 64;
constexpr int64_t float_bytes = sizeof(float);
constexpr int64_t line_floats = cache_line / float_bytes;

}  // namespace ortrain::cpu
