#include "base/machine.h"

#include "base/testing.h"

namespace ortrain {
namespace {

TEST_CASE("the limit on memory is the least of the machine's and of every group above the process") {
    const testing::ScratchFolder root;
    for (const char* folder : {"proc/self", "sys/fs/cgroup/jobs/mine", "sys/fs/cgroup/memory/old"})
        std::filesystem::create_directories(root / folder);
    CHECK_FALSE(memory_limit(root.path()));

    root.write("proc/meminfo", "MemTotal:   8000 kB\nMemFree:   10 kB\n");
    root.write("proc/self/cgroup", "0::/jobs/mine\n");
    root.write("sys/fs/cgroup/jobs/mine/memory.max", "max\n");
    CHECK(memory_limit(root.path()) == 8'192'000);

    root.write("sys/fs/cgroup/jobs/memory.max", "5000000\n");
    CHECK(memory_limit(root.path()) == 5'000'000);

    root.write("proc/self/cgroup", "5:cpu,cpuacct:/old\n4:memory:/old\n");
    root.write("sys/fs/cgroup/memory/old/memory.limit_in_bytes", "3000000\n");
    CHECK(memory_limit(root.path()) == 3'000'000);
}

TEST_CASE("the usable cores are no more than the quota of any group above the process") {
    const testing::ScratchFolder root;
    for (const char* folder : {"proc/self", "sys/fs/cgroup/jobs/mine", "sys/fs/cgroup/cpu,cpuacct"})
        std::filesystem::create_directories(root / folder);
    const int all = usable_cores(root.path());

    root.write("proc/self/cgroup", "0::/jobs/mine\n");
    root.write("sys/fs/cgroup/jobs/mine/cpu.max", "max 100000\n");
    CHECK(usable_cores(root.path()) == all);
    root.write("sys/fs/cgroup/jobs/cpu.max", "150000 100000\n");
    CHECK(usable_cores(root.path()) == std::min(all, 2));
    root.write("sys/fs/cgroup/jobs/cpu.max", "50000 100000\n");
    CHECK(usable_cores(root.path()) == 1);

    // A container has its own group at the top of the mount.
    root.write("proc/self/cgroup", "6:cpuset:/\n5:cpu,cpuacct:/docker/1f\n");
    root.write("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us", "100000\n");
    root.write("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us", "-1\n");
    CHECK(usable_cores(root.path()) == all);
    root.write("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us", "100000\n");
    CHECK(usable_cores(root.path()) == 1);
}

}  // namespace
}  // namespace ortrain
