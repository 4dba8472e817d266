#include "train/launcher.h"

#include <cstdlib>

namespace ortrain {
namespace {

struct Sign {
    const char* variable;
    const char* size_variable;
    std::optional<MpiAbi> abi;
};

/// The innermost launcher comes first: mpiexec may start its helpers with srun, whose variables the ranks
/// inherit.
constexpr Sign signs[] = {
    {"OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_SIZE", MpiAbi::OpenMpi},
    {"PMI_SIZE", "PMI_SIZE", MpiAbi::Mpich},                 // Hydra, srun --mpi=pmi2, Flux
    {"PMI_PORT", nullptr, MpiAbi::Mpich},                    // Hydra with -pmi-port
    {"PMIX_RANK", "SLURM_STEP_NUM_TASKS", MpiAbi::OpenMpi},  // srun --mpi=pmix, prterun, jsrun
    {"SLURM_STEP_NUM_TASKS", "SLURM_STEP_NUM_TASKS"},        // srun --mpi=none
    {"WORLD_SIZE", "WORLD_SIZE"},                            // torchrun, DeepSpeed, Kubeflow
    {"MV2_COMM_WORLD_SIZE", "MV2_COMM_WORLD_SIZE"},          // mpirun_rsh
    {"PALS_RANKID"},
    {"ALPS_APP_PE"},
    {"PMI_RANK"},
};

std::optional<int64_t> number_in(const char* variable) {
    const char* text = variable ? std::getenv(variable) : nullptr;
    return text ? std::optional(std::strtoll(text, nullptr, 10)) : std::nullopt;
}

}  // namespace

std::optional<Launch> detect_launch() {
    for (const auto& [variable, size_variable, abi] : signs) {
        if (!std::getenv(variable)) continue;
        const std::optional<int64_t> ranks = number_in(size_variable);
        if (!ranks || *ranks > 1) return Launch{variable, ranks, abi};
        if (abi) break;
    }
    return std::nullopt;
}

}  // namespace ortrain
