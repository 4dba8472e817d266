#include "kernels/cpu/engine_amx.h"

#if defined(__x86_64__) && defined(__linux__)
#include <sys/syscall.h>
#include <unistd.h>

namespace ortrain::cpu::amx {
namespace {

/// GCC's intrinsics do not tell the optimiser which memory they read.
struct Instructions {
    static void configure(const Configuration& configuration) {
        asm volatile("ldtilecfg %0" : : "m"(configuration));
    }

    static void release() { asm volatile("tilerelease"); }

    template <int tile>
    static void zero() {
        asm volatile("tilezero %%tmm%c0" : : "i"(tile));
    }

    template <int tile>
    static void load(const float* from, int64_t stride) {
        asm volatile("tileloadd (%0,%1,1), %%tmm%c2" : : "r"(from), "r"(stride), "i"(tile) : "memory");
    }

    template <int tile>
    static void store(float* to, int64_t stride) {
        asm volatile("tilestored %%tmm%c2, (%0,%1,1)" : : "r"(to), "r"(stride), "i"(tile) : "memory");
    }

    template <int c, int a, int b>
    static void dot() {
        asm volatile("tdpbf16ps %%tmm%c2, %%tmm%c1, %%tmm%c0" : : "i"(c), "i"(a), "i"(b));
    }
};

}  // namespace

const Engine* request_engine() {
    constexpr int request_permission = 0x1023;  // ARCH_REQ_XCOMP_PERM
    constexpr int tile_data = 18;               // XFEATURE_XTILEDATA
    static const bool is_granted = syscall(SYS_arch_prctl, request_permission, tile_data) == 0;
    if (!is_granted) return nullptr;
    static const Engine hardware = engine<Instructions>("amx-bf16", *avx512_engines().bf16);
    return &hardware;
}

}  // namespace ortrain::cpu::amx

#else
const ortrain::cpu::Engine* ortrain::cpu::amx::request_engine() { return nullptr; }
#endif
