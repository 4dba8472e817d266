#include "kernels/cpu/threads.h"

#include <algorithm>

#include "base/parallel.h"

#ifdef __SSE__
#include <xmmintrin.h>
#endif

namespace ortrain::cpu {
namespace {

/// The least work that is worth waking a thread for.
constexpr double grain = 64e3;

// The register that controls floating-point arithmetic, and its bits that flush denormals.
#if defined(__SSE__)
constexpr uint64_t flush_denormals = 0x8040;
uint64_t float_mode() { return _mm_getcsr(); }
void set_float_mode(uint64_t mode) { _mm_setcsr(mode); }
#elif defined(__aarch64__)
constexpr uint64_t flush_denormals = 1 << 24;
uint64_t float_mode() {
    uint64_t mode = 0;
    asm volatile("mrs %0, fpcr" : "=r"(mode));
    return mode;
}
void set_float_mode(uint64_t mode) { asm volatile("msr fpcr, %0" : : "r"(mode)); }
#else
constexpr uint64_t flush_denormals = 0;
uint64_t float_mode() { return 0; }
void set_float_mode(uint64_t /*mode*/) {}
#endif

}  // namespace

Team::Team(int threads, int64_t items, double work)
    : items_(items),
      parts_(static_cast<int>(std::clamp<double>(work / grain, 1, std::min<int64_t>(threads, items)))) {}

int64_t Team::shares_of_each(int threads, int64_t items, double work) {
    const int64_t parts = Team(threads, threads, work).parts();
    int64_t shares = 1;
    while (8 * items * shares < 7 * align_up(items * shares, parts)) ++shares;
    return shares;
}

int64_t Team::pieces_for(int threads, int64_t shares, double work) {
    const double worthwhile =
        std::min(work / (32 * grain), static_cast<double>(most_pieces_per_thread * threads));
    return threads == 1 ? 1 : std::max<int64_t>(static_cast<int64_t>(worthwhile) / shares, 1);
}

void Team::run_parts(const std::function<void(int, Range)>& task) const {
    ortrain::run_parts(parts_, [&](int part) {
        const uint64_t mode = float_mode();
        set_float_mode(mode | flush_denormals);
        task(part, share(part));
        set_float_mode(mode);
    });
}

}  // namespace ortrain::cpu
