#pragma once

// NVRTC has no standard library, so the device code includes nothing from outside this folder.

#define DEVICE __device__ __forceinline__

using i8 = signed char;
using i16 = short;
using i32 = int;
using i64 = long long;
using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned;
using u64 = unsigned long long;

struct Half {
    u16 bits;
};

struct BFloat {
    u16 bits;
};

template <class A, class B>
constexpr bool is_same = false;
template <class A>
constexpr bool is_same<A, A> = true;

template <class T>
constexpr bool is_fp16_or_bf16 = is_same<T, Half> || is_same<T, BFloat>;
template <class T>
constexpr bool is_real = is_same<T, float> || is_same<T, double>;

template <bool first, class A, class B>
struct Choice {
    using Type = A;
};
template <class A, class B>
struct Choice<false, A, B> {
    using Type = B;
};

/// What elements of a type are computed in.
template <class T>
using Wide = typename Choice<is_fp16_or_bf16<T>, float, T>::Type;

/// Neighbouring elements, which move in accesses of up to 16 bytes.
template <class T, int n>
struct alignas(n * sizeof(T) < 16 ? n * sizeof(T) : 16) Pack {
    T at[n];
};

constexpr u32 whole_warp = 0xffffffff;

DEVICE i64 thread_in_grid() { return i64(blockIdx.x) * blockDim.x + threadIdx.x; }
