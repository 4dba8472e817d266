#include "kernels/mpi/find_library.h"

#include <dlfcn.h>
#include <fmt/ranges.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <optional>
#include <vector>

#include "base/error.h"

namespace ortrain::mpi {
namespace {

namespace fs = std::filesystem;

struct Family {
    std::string name;
    std::vector<std::string> libraries;
    std::vector<std::string> launchers;  ///< the programs that are the parents of ranks
};

Family family_of(MpiAbi abi) {
    if (abi == MpiAbi::OpenMpi) return {"Open MPI", {"libmpi.so.40"}, {"orterun", "orted", "prte", "prted"}};
    return {"MPICH", {"libmpi.so.12", "libmpich.so.12", "libmpi_cray.so.12"}, {"hydra_pmi_proxy"}};
}

/// Zero where it is unknown.
int parent_of(int process) {
    std::ifstream status(fmt::format("/proc/{}/status", process));
    int parent = 0;
    for (std::string word; status >> word;) {
        if (word == "PPid:" && status >> parent) break;
    }
    return parent;
}

/// Where the launcher is installed. Scripts may stand between it and this process.
std::optional<fs::path> launcher_prefix(const Family& family) {
    for (int process = getppid(); process > 0; process = parent_of(process)) {
        std::error_code unreadable;
        const fs::path program = fs::read_symlink(fmt::format("/proc/{}/exe", process), unreadable);
        if (std::ranges::count(family.launchers, program.filename().string()) > 0)
            return program.parent_path().parent_path();
    }
    return std::nullopt;
}

std::optional<fs::path> library_of_launcher(const Family& family) {
    const std::optional<fs::path> prefix = launcher_prefix(family);
    if (!prefix) return std::nullopt;
    for (const char* folder : {"lib", "lib64", "lib/x86_64-linux-gnu", "lib/aarch64-linux-gnu"}) {
        for (const std::string& name : family.libraries) {
            fs::path path = *prefix / folder / name;
            if (std::error_code unreadable; fs::exists(path, unreadable)) return path;
        }
    }
    return std::nullopt;
}

/// Globally, since Open MPI's own plugins look its symbols up.
void* load(const std::string& path) { return dlopen(path.c_str(), RTLD_NOW | RTLD_GLOBAL); }

SharedLibrary must_load(const std::string& path) {
    if (void* handle = load(path)) return {handle, path};
    throw unsupported("cannot load MPI: {}; set ORTRAIN_MPI_LIBRARY to the library of your launcher",
                      dlerror());
}

/// UCX, which many MPIs are built on, reads these as it is loaded. The user's own settings stay.
void configure_ucx() {
    // It would spend 0.4 s on hooks for memory that comes and goes, and the arena stays.
    setenv("UCX_MEM_EVENTS", "no", 0);
    setenv("UCX_LOG_FILE", "stderr", 0);  // stdout is for results
}

}  // namespace

SharedLibrary open_library(MpiAbi abi) {
    configure_ucx();
    if (const char* chosen = std::getenv("ORTRAIN_MPI_LIBRARY"); chosen && *chosen) return must_load(chosen);
    const Family family = family_of(abi);
    if (const std::optional<fs::path> path = library_of_launcher(family)) return must_load(*path);
    for (const std::string& name : family.libraries) {
        if (void* handle = load(name)) return {handle, name};
    }
    throw unsupported(
        "this launcher needs {}, but {} cannot be loaded; install it and add it to LD_LIBRARY_PATH, or {}",
        family.name, fmt::join(family.libraries, " or "), launch_remedy);
}

}  // namespace ortrain::mpi
