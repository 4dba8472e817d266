#include "train/ranks.h"

#include <sched.h>
#include <unistd.h>

#include <cstdlib>
#include <ranges>

#include "base/machine.h"
#include "base/plugin.h"
#include "train/launcher.h"

namespace ortrain {
namespace {

/// Without this, each process might take itself for the whole job, and all would write the same files.
void check_joined(const Launch& launch, int joined) {
    if (launch.ranks && joined != *launch.ranks)
        throw unsupported("{} processes were started, but MPI joined {}; {}", *launch.ranks, joined,
                          launch_remedy);
    if (!launch.ranks && joined == 1 &&
        launch.abi != MpiAbi::Mpich) {  // Hydra's port is reached, or MPI fails
        throw unsupported(
            "{} shows a launcher, but MPI found no other rank. Run one process without it, or {}",
            launch.variable, launch_remedy);
    }
}

MpiAbi abi_for(const Launch& launch) {
    if (launch.abi) return *launch.abi;
    if (std::getenv("ORTRAIN_MPI_LIBRARY")) return MpiAbi::Mpich;  // which that library overrules
    throw unsupported(
        "{0} shows a launcher whose processes ortrain cannot join. Unset {0} to let each train alone, or {1}",
        launch.variable, launch_remedy);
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

std::string encode(const Fingerprint& fingerprint) {
    std::string text;
    for (const auto& [key, value] : fingerprint) text += fmt::format("{1}{0}{2}{0}", '\0', key, value);
    return text;
}

Fingerprint decode(const std::string& text) {
    Names words;
    for (const auto word : std::views::split(text, '\0')) words.emplace_back(word.begin(), word.end());
    Fingerprint fingerprint;
    for (size_t i = 0; i + 1 < words.size(); i += 2) fingerprint[words[i]] = words[i + 1];
    return fingerprint;
}

}  // namespace

std::unique_ptr<MonitoredWorld> join_world(const ReportFault& report) {
    const std::optional<Launch> launch = detect_launch();
    if (!launch) return nullptr;
    std::unique_ptr<MonitoredWorld> world = load_plugin<JoinMpi>("mpi")(abi_for(*launch), report);
    check_joined(*launch, world->ranks().count);
    return world;
}

void take_place(World& world, PlanOptions& options) {
    const Ranks ranks = world.ranks();
    options.parallel.rank = ranks.rank;
    options.parallel.ranks = ranks.count;
    const int cores = share_of_cores(world);
    if (options.provider.threads == 0) options.provider.threads = cores;
    if (options.provider.name == "cuda") options.provider.device = ranks.local_rank;
}

void check_agreement(World& world, const Fingerprint& fingerprint) {
    const std::vector<std::string> all = world.all_gather(encode(fingerprint));
    const Fingerprint first = decode(all.front());
    for (size_t rank = 1; rank < all.size(); ++rank) {
        const std::string found =
            differences(first, decode(all[rank]), "on rank 0", fmt::format("on rank {}", rank));
        if (!found.empty())
            throw bad_input("the ranks differ: {}. Give them all the same files and flags", found);
    }
}

}  // namespace ortrain
