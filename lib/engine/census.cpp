#include "engine/census.h"

#include <algorithm>

#include "program/cost.h"
#include "program/multi_tensor.h"
#include "runtime/executor.h"

namespace ortrain {
namespace {

Census::Tally tally_of(const Kernel& kernel, const std::vector<DeviceLaunch>& launches) {
    Census::Tally tally{.launches = std::ssize(launches), .flops = cost_of(kernel).flops};
    for (const DeviceLaunch& launch : launches) {
        tally.map_bytes += launch.bytes;
        if (launch.kind == DeviceLaunch::Kind::Copy) tally.copy_bytes += launch.bytes;
    }
    if (std::ranges::none_of(launches, &DeviceLaunch::uses_tensor_cores)) tally.plain_flops = tally.flops;
    return tally;
}

}  // namespace

void Census::Tally::add(const Tally& more) {
    launches += more.launches;
    map_bytes += more.map_bytes;
    copy_bytes += more.copy_bytes;
    flops += more.flops;
    plain_flops += more.plain_flops;
}

Census take_census(const Executable& executable) {
    const Plan& plan = executable.plan();
    Provider& provider = *executable.provider();
    Arena arena(provider, plan.arena_bytes, plan.alignment);
    Executor executor(executable, arena);
    Census census;
    for (int step = 0; step < std::ssize(plan.order); ++step) {
        const Kernel& kernel = executable.program().kernels[plan.order[step]];
        const std::vector<DeviceLaunch> launches = provider.record([&] { executor.run_step(step); });
        const Census::Tally tally = tally_of(kernel, launches);
        census.whole.add(tally);
        census.by_kind[std::string(kernel.name())].add(tally);
        census.by_kernel.emplace_back(describe(spanning(kernel, plan.alignment)), tally);
        const auto slow =
            std::ranges::find_if(launches, [](const DeviceLaunch& each) { return !each.fallback.empty(); });
        if (slow != launches.end()) ++census.fallbacks[slow->fallback];
    }
    return census;
}

}  // namespace ortrain
