#include "base/machine.h"

#include <sched.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <fstream>
#include <string>
#include <vector>

#include "base/sizes.h"

#ifdef __GLIBC__
#include <malloc.h>
#endif

namespace ortrain {
namespace {

namespace fs = std::filesystem;

/// From a line such as "MemTotal: 1024 kB".
std::optional<int64_t> field_in_bytes(const fs::path& path, std::string_view label) {
    std::ifstream file(path);
    int64_t kibibytes = 0;
    for (std::string word; file >> word;) {
        if (word == label && file >> kibibytes) return kibibytes << 10;
    }
    return std::nullopt;
}

/// The folders of this process's control groups for a controller, and of all above them, which limit it too.
std::vector<fs::path> control_groups(const fs::path& root, const std::string& controller) {
    std::vector<fs::path> folders;
    std::ifstream groups(root / "proc/self/cgroup");
    // Each line is "id:controllers:path". Version 2 names no controllers.
    for (std::string id, controllers, path; std::getline(groups, id, ':') &&
                                            std::getline(groups, controllers, ':') &&
                                            std::getline(groups, path);) {
        const bool is_version_1 = ("," + controllers + ",").find("," + controller + ",") != std::string::npos;
        if (!is_version_1 && !controllers.empty()) continue;
        const fs::path mount = root / "sys/fs/cgroup" / controllers;
        for (fs::path group = fs::path(path).relative_path();; group = group.parent_path()) {
            folders.push_back(mount / group);
            if (group.empty()) break;
        }
    }
    return folders;
}

/// Rounded up. A group without a quota says "max" in version 2, and -1 in version 1.
std::optional<int64_t> quota_in_cores(const fs::path& group) {
    int64_t quota = 0;
    int64_t period = 0;
    if (!(std::ifstream(group / "cpu.max") >> quota >> period)) {
        std::ifstream(group / "cpu.cfs_quota_us") >> quota;
        std::ifstream(group / "cpu.cfs_period_us") >> period;
    }
    return quota > 0 && period > 0 ? std::optional(divide_up(quota, period)) : std::nullopt;
}

int cores_in_affinity_mask() {
    std::array<cpu_set_t, 8> mask{};  // for the 8,192 cores that Linux can have
    sched_getaffinity(0, sizeof(mask), mask.data());
    return std::max(CPU_COUNT_S(sizeof(mask), mask.data()), 1);
}

}  // namespace

std::optional<int64_t> memory_limit(const fs::path& root) {
    std::optional<int64_t> limit = field_in_bytes(root / "proc/meminfo", "MemTotal:");
    for (const fs::path& group : control_groups(root, "memory")) {
        for (const char* name : {"memory.max", "memory.limit_in_bytes"}) {
            if (int64_t bytes = 0; std::ifstream(group / name) >> bytes)
                limit = std::min(bytes, limit.value_or(bytes));
        }
    }
    return limit;
}

int usable_cores(const fs::path& root) {
    int64_t cores = cores_in_affinity_mask();
    for (const fs::path& group : control_groups(root, "cpu"))
        cores = std::min(cores, quota_in_cores(group).value_or(cores));
    if (const char* setting = std::getenv("OMP_NUM_THREADS")) {
        if (const int64_t threads = std::strtoll(setting, nullptr, 10); threads > 0)
            cores = std::min(cores, threads);
    }
    return static_cast<int>(cores);
}

std::optional<int64_t> peak_resident_bytes() { return field_in_bytes("/proc/self/status", "VmHWM:"); }

void trim_heap() {
#ifdef __GLIBC__
    malloc_trim(0);
#endif
}

}  // namespace ortrain
