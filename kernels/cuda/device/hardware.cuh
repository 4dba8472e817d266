#pragma once

// All the inline PTX there is. The emulation puts a header of its own in this one's place.

#include <types.cuh>

constexpr bool has_tensor_cores = __CUDA_ARCH__ >= 800;

DEVICE float widen(Half x) {
    float wide;
    asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(x.bits));
    return wide;
}

DEVICE Half to_half(float x) {
    Half rounded;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(rounded.bits) : "f"(x));
    return rounded;
}

DEVICE BFloat to_bfloat(float x) {
#if __CUDA_ARCH__ >= 800
    BFloat rounded;
    asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(rounded.bits) : "f"(x));
    return rounded;
#else
    const u32 bits = __float_as_uint(x);
    return {u16(x != x ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16)};
#endif
}

/// c [16, 8] += a [16, 16] x b [16, 8], by a whole warp. Each word holds two 16-bit floats that follow each
/// other along k. With g = lane / 4 and t = lane % 4 * 2, a lane holds
///
///     a at (g, t), (g + 8, t), (g, t + 8), (g + 8, t + 8)
///     b at (t, g), (t + 8, g)
///     c at (g, t), (g, t + 1), (g + 8, t), (g + 8, t + 1)
#define MULTIPLY_TILES(Type, name)                                                          \
    DEVICE void multiply_tiles(Type, float (&c)[4], const u32(&a)[4], const u32(&b)[2]) {   \
        asm volatile("mma.sync.aligned.m16n8k16.row.col.f32." name "." name                 \
                     ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
                     : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])                       \
                     : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));   \
    }

#if __CUDA_ARCH__ >= 800
MULTIPLY_TILES(Half, "f16")
MULTIPLY_TILES(BFloat, "bf16")
#endif
