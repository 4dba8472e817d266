#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>

namespace ortrain {

/// The machine's memory, or less where a control group of this process limits it. `root` is where /proc and
/// /sys are.
std::optional<int64_t> memory_limit(const std::filesystem::path& root = "/");

/// How many threads this process can keep busy: the cores in its affinity mask, or fewer where the CPU quota
/// of a control group, or OMP_NUM_THREADS as schedulers set it, says so.
int usable_cores(const std::filesystem::path& root = "/");

/// The most memory that this process has had resident.
std::optional<int64_t> peak_resident_bytes();

/// Returns to the system what the allocator holds and nothing uses.
void trim_heap();

}  // namespace ortrain
