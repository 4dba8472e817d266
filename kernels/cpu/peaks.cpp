#include <algorithm>
#include <chrono>

#include "kernels/cpu/kernels.h"
#include "kernels/cpu/targets.h"
#include "kernels/cpu/threads.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/peaks.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace ortrain::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

/// Keeps every multiply-add unit busy from registers, and returns how many operations that was.
double spin(int64_t rounds) {
    constexpr hn::CappedTag<float, 16> floats;
    // Arm's larger cores have four units, and its instruction overwrites the addend.
    constexpr int chains = HWY_ARCH_ARM_A64 ? 24 : 12;
    const auto factor = hn::Set(floats, 1 / static_cast<float>(rounds));
    hn::Vec<decltype(floats)> sums[chains];
    HWY_UNROLL(24) for (int i = 0; i < chains; ++i) sums[i] = hn::Set(floats, static_cast<float>(i));
    for (int64_t round = 0; round < rounds; ++round) {
        HWY_UNROLL(24) for (auto& sum : sums) {
            sum = HWY_ARCH_ARM_A64 ? hn::MulAdd(factor, factor, sum) : hn::MulAdd(sum, factor, factor);
        }
    }
    HWY_UNROLL(24) for (int i = 1; i < chains; ++i) sums[0] = hn::Add(sums[0], sums[i]);
    hwy::PreventElision(hn::GetLane(sums[0]));
    return 2.0 * chains * static_cast<double>(rounds * hn::Lanes(floats));
}

/// Reads and writes each element once. The count is a multiple of 16.
void stream(float* elements, int64_t count) {
    constexpr hn::CappedTag<float, 16> floats;
    for (int64_t i = 0; i < count; i += hn::Lanes(floats))
        hn::StoreU(hn::Add(hn::LoadU(floats, elements + i), hn::Set(floats, 1)), floats, elements + i);
}

}  // namespace ortrain::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ortrain::cpu {
namespace {

HWY_EXPORT(spin);
HWY_EXPORT(stream);

/// The best rate of several tries, where each thread's `work` returns how much it did.
double best_rate(int threads, int tries, const std::function<double(int)>& work) {
    const Team team(threads, threads, 1e12);
    std::vector<double> done(threads);
    double best = 0;
    for (int attempt = 0; attempt < tries; ++attempt) {
        const auto start = std::chrono::steady_clock::now();
        team.run([&](int part, Range) { done[part] = work(part); });
        const std::chrono::duration<double> seconds = std::chrono::steady_clock::now() - start;
        best = std::max(best, done[0] * team.parts() / seconds.count());
    }
    return best;
}

/// Each try is short, so that some pass undisturbed on a busy machine.
double best_flops(int threads, int tries) {
    return best_rate(threads, tries, [](int) { return HWY_DYNAMIC_DISPATCH(spin)(500'000); });
}

}  // namespace

Peaks measure_peaks(int threads) {
    const int64_t each = (64 << 20) / threads / 16 * 16;  // in all, more than a last-level cache holds
    std::vector<float> memory(each * threads);
    const auto move = [&](int part) {
        HWY_DYNAMIC_DISPATCH(stream)(memory.data() + part * each, each);
        return 2.0 * static_cast<double>(each * sizeof(float));
    };
    return {best_flops(threads, 50), best_rate(threads, 10, move)};
}

double sample_flops(int threads) { return best_flops(threads, 2); }

}  // namespace ortrain::cpu
#endif
