#include "train/ranks.h"

#include <sched.h>
#include <unistd.h>

#include <cstdlib>
#include <ranges>

#include "base/machine.h"
#include "base/plugin.h"

namespace ortrain {
namespace {

/// By the word of MPICH's or Intel's launcher, Open MPI's, or Slurm's. With -pmi-port, MPICH's does not tell.
std::optional<int64_t> launched_ranks() {
    for (const char* name : {"PMI_SIZE", "OMPI_COMM_WORLD_SIZE", "SLURM_STEP_NUM_TASKS"}) {
        if (const char* count = std::getenv(name)) return std::strtoll(count, nullptr, 10);
    }
    return std::getenv("PMI_PORT") ? std::nullopt : std::optional(1);
}

/// Ranks that may run on the same cores divide them. A launcher that binds each to its own has done that
/// already.
int share_of_cores(World& world) {
    cpu_set_t cores{};
    sched_getaffinity(0, sizeof(cores), &cores);
    std::array<char, 256> host{};
    gethostname(host.data(), host.size() - 1);
    const std::string mine = host.data() + std::string(reinterpret_cast<const char*>(&cores), sizeof(cores));
    return std::clamp<int>(CPU_COUNT(&cores) / std::ranges::count(world.all_gather(mine), mine), 1,
                           usable_cores());
}

std::string encode(const Facts& facts) {
    std::string text;
    for (const auto& [key, value] : facts) text += fmt::format("{1}{0}{2}{0}", '\0', key, value);
    return text;
}

Facts decode(const std::string& text) {
    Names words;
    for (const auto word : std::views::split(text, '\0')) words.emplace_back(word.begin(), word.end());
    Facts facts;
    for (size_t i = 0; i + 1 < words.size(); i += 2) facts[words[i]] = words[i + 1];
    return facts;
}

}  // namespace

std::unique_ptr<World> join_world() {
    const std::optional<int64_t> launched = launched_ranks();
    if (launched && *launched <= 1) return nullptr;
    // UCX would spend 0.4 s on hooks for memory that comes and goes, and the arena stays.
    setenv("UCX_MEM_EVENTS", "no", 0);
    std::unique_ptr<World> world = load_plugin<std::unique_ptr<World>()>("mpi")();
    if (launched && world->ranks().count != *launched) {
        throw unsupported(
            "{} processes were started, but MPI joined {}; start them with MPICH's mpiexec, or with srun "
            "--mpi=pmi2",
            *launched, world->ranks().count);
    }
    return world;
}

void take_place(World& world, JobOptions& options) {
    const Ranks ranks = world.ranks();
    options.parallel.rank = ranks.rank;
    options.parallel.ranks = ranks.count;
    const int cores = share_of_cores(world);
    if (options.provider.threads == 0) options.provider.threads = cores;
    if (options.provider.name == "cuda") options.provider.device = ranks.local_rank;
}

void check_agreement(World& world, const Facts& facts) {
    const std::vector<std::string> all = world.all_gather(encode(facts));
    const Facts first = decode(all.front());
    for (size_t rank = 1; rank < all.size(); ++rank) {
        const std::string found =
            differences(first, decode(all[rank]), "on rank 0", fmt::format("on rank {}", rank));
        if (!found.empty())
            throw bad_input("the ranks differ: {}. Give them all the same files and flags", found);
    }
}

}  // namespace ortrain
