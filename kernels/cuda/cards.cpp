#include "kernels/cuda/cards.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <ranges>

#include "base/error.h"

namespace ortrain::cuda {
namespace {

constexpr std::array<Card, 6> cards{{{"T4", 75, 40, 64, 1024, 16, 4},
                                     {"A100", 80, 108, 163, 2048, 32, 40},
                                     {"RTX4090", 89, 128, 99, 1536, 24, 72},
                                     {"H100", 90, 132, 227, 2048, 32, 50},
                                     {"B200", 100, 148, 227, 2048, 32, 126},
                                     {"RTX5090", 120, 170, 99, 1536, 24, 96}}};

}  // namespace

const Card& card_named(std::string_view name) {
    const auto* found = std::ranges::find(cards, name, &Card::name);
    if (found != cards.end()) return *found;
    throw bad_input("there is no description of a GPU called '{}'; give one of {}", name,
                    fmt::join(cards | std::views::transform(&Card::name), ", "));
}

/// The clocks and the memory are an H100's. They can change the order of the engines, but not which there
/// are.
std::string properties_json(const Card& card) {
    return fmt::format(
        R"({{"deviceName": "{}", "deviceVer": {}, "multiProcessorCount": {}, "maxSharedMemoryPerBlockOptin": {},
             "reservedSharedMemoryPerBlock": {}, "maxThreadsPerSM": {}, "maxCtasPerSM": {}, "l2CacheSize": {},
             "warpSize": 32, "maxSharedMemoryPerBlock": 49152, "maxRegistersPerSM": 65536, "regsPerBlock": 65536,
             "maxThreadsPerBlock": 1024, "maxBlockSize": [1024, 1024, 64], "maxGridSize": [2147483647, 65535, 65535],
             "totalGlobalMem": 85899345920, "memoryBusWidth": 5120,
             "smClockRateKHz": 1980000, "memClockRateKHz": 2619000,
             "supportCoopLaunch": 1, "pciDeviceId": 0, "isTccDriver": 0, "cudaDeviceId": 0, "driverVer": 13000}})",
        card.name, 10 * card.architecture, card.multiprocessors, card.shared_kib << 10,
        card.architecture >= 80 ? 1024 : 0, card.threads, card.blocks, card.cache_mib << 20);
}

}  // namespace ortrain::cuda
