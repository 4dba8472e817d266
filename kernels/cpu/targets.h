#pragma once

// Comes before any of Highway's headers. Each target compiles a file once more, so x86 has three: AVX-512,
// AVX2, and whatever the compiler may assume. Arm has one, the NEON of ARMv8.0: HWY_NEON adds only AES.
#define HWY_DISABLED_TARGETS                                                                      \
    (HWY_SSSE3 | HWY_SSE4 | HWY_AVX3_DL | HWY_AVX3_ZEN4 | HWY_AVX3_SPR | HWY_AVX10_2 | HWY_NEON | \
     HWY_NEON_BF16 | HWY_ALL_SVE)
