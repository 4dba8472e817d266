#pragma once

// CUDA C++ for a host compiler, and a stand-in for kernels/cuda/device/hardware.cuh. It includes no system
// header, since every run of the compiler reads it.

#include <builtins.h>

#define __global__
#define __device__
#define __forceinline__ inline
#define __launch_bounds__(threads)
#define __shared__ static
#define __syncthreads emulated_barrier
#define threadIdx emulated_thread
#define blockIdx emulated_block
#define blockDim emulated_block_size
#define gridDim emulated_grid_size

#include <types.cuh>

#define UNARY(name)      \
    double name(double); \
    float name##f(float);
#define BINARY(name)             \
    double name(double, double); \
    float name##f(float, float);
extern "C" {
// clang-format off
UNARY(fabs) UNARY(floor) UNARY(ceil) UNARY(rint) UNARY(sqrt) UNARY(exp) UNARY(log) UNARY(erf) UNARY(expm1)
UNARY(log1p) UNARY(sin) UNARY(cos) UNARY(tan) UNARY(asin) UNARY(acos) UNARY(atan) UNARY(sinh) UNARY(cosh)
UNARY(tanh) UNARY(asinh) UNARY(acosh) UNARY(atanh) BINARY(pow) BINARY(fmod)
double fma(double, double, double);
float fmaf(float, float, float);
// clang-format on
}

inline float __uint_as_float(u32 bits) { return __builtin_bit_cast(float, bits); }

inline u64 atomicCAS(u64* address, u64 expected, u64 desired) {
    return __sync_val_compare_and_swap(address, expected, desired);
}

inline int __syncthreads_and(int holds) {
    static bool all;
    __syncthreads();
    all = true;
    __syncthreads();
    all = all && holds;
    __syncthreads();
    return all;
}

template <class T>
T __shfl_sync(u32 mask, T value, int lane) {
    static_assert(sizeof(T) >= 4, "CUDA shuffles whole registers");
    u64 word = 0;
    __builtin_memcpy(&word, &value, sizeof(T));
    word = emulated_shuffle(mask, word, lane);
    __builtin_memcpy(&value, &word, sizeof(T));
    return value;
}

template <class T>
T __shfl_xor_sync(u32 mask, T value, int bits) {
    return __shfl_sync(mask, value, threadIdx.x % 32 ^ bits);
}

constexpr bool has_tensor_cores = __CUDA_ARCH__ >= 800;

inline float widen(Half x) { return emulated_from_half(x.bits); }
inline Half to_half(float x) { return {emulated_to_half(x)}; }
inline BFloat to_bfloat(float x) { return {emulated_to_bfloat(x)}; }

template <class T>
void multiply_tiles(T, float (&c)[4], const u32 (&a)[4], const u32 (&b)[2]) {
    float elements[12];
    for (int i = 0; i < 12; ++i) {
        const u16 bits = (i < 8 ? a[i / 2] : b[i / 2 - 4]) >> i % 2 * 16;
        elements[i] = is_same<T, Half> ? emulated_from_half(bits) : __uint_as_float(u32(bits) << 16);
    }
    emulated_mma(c, elements, elements + 8);
}
