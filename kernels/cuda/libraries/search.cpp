#include "kernels/cuda/libraries/search.h"

#include <dlfcn.h>
#include <link.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <span>
#include <sstream>

#include "base/error.h"
#include "base/glob.h"

namespace ortrain::cuda {
namespace {

namespace fs = std::filesystem;

constexpr const char* chosen_folders = "ORTRAIN_CUDA_PATH";

bool is_there(const fs::path& path) {
    std::error_code ignored;
    return fs::exists(path, ignored);
}

/// Empty and relative entries are dropped: they would let the working folder supply code.
Paths absolute_paths(std::istream&& list, char separator) {
    Paths paths;
    for (std::string entry; std::getline(list, entry, separator);) {
        if (entry.starts_with('/')) paths.emplace_back(entry);
    }
    return paths;
}

std::string variable(const char* name) {
    const char* value = std::getenv(name);
    return value != nullptr ? value : "";
}

Paths listed_in(const char* name) { return absolute_paths(std::istringstream(variable(name)), ':'); }

Paths library_folders_of(const Paths& prefixes) {
    Paths folders;
    for (const fs::path& prefix : prefixes) folders.insert(folders.end(), {prefix / "lib64", prefix / "lib"});
    return folders;
}

Paths folders_holding(const NvidiaLibrary& library, const Paths& files) {
    Paths folders;
    for (const fs::path& file : files) {
        if (file.filename() == library.file) folders.push_back(file.parent_path());
    }
    return folders;
}

/// The prefixes of those folders of PATH from which `sign` leads to something.
Paths prefixes_on_path(const fs::path& sign, const fs::path& from_sign_to_prefix) {
    Paths prefixes;
    for (const fs::path& folder : listed_in("PATH")) {
        std::error_code absent;
        const fs::path found = fs::canonical(folder / sign, absent);
        if (!absent) prefixes.push_back((found / from_sign_to_prefix).lexically_normal());
    }
    return prefixes;
}

/// Only Python knows its sys.path, behind a shim or a wrapper. It starts in the root folder, so that relative
/// entries of PATH and PYTHONPATH, and a shim's local settings, do not come from the working folder.
Paths ask_python_for_its_path() {
    constexpr const char* command =
        "cd / && for python in python3 python; do "
        "$python -c 'import sys; print(*sys.path, sep=chr(10))' </dev/null 2>/dev/null && break; done";
    std::FILE* pipe = popen(command, "re");  // NOLINT(bugprone-command-processor): it is a constant
    if (pipe == nullptr) return {};
    std::string output;
    for (int letter = std::fgetc(pipe); letter != EOF; letter = std::fgetc(pipe))
        output += static_cast<char>(letter);
    pclose(pipe);
    return absolute_paths(std::istringstream(output), '\n');
}

/// Where pip put this plugin, if it did: site-packages/ortrain/lib/ortrain. That Python need not be on PATH.
Paths own_site_packages() {
    Dl_info plugin{};
    if (dladdr(reinterpret_cast<void*>(&own_site_packages), &plugin) == 0) return {};
    const fs::path site = (fs::path(plugin.dli_fname) / "../../../..").lexically_normal();
    return site.is_absolute() && !entries_matching(site, "ortrain-*.dist-info").empty() ? Paths{site}
                                                                                        : Paths{};
}

// ---- The places. Each gives folders ----

/// A program that embeds ortrain may have loaded its own copy, and cuDNN's parts must not come from two.
Paths in_the_process(const NvidiaLibrary& library) {
    Paths loaded;
    const auto note = [](dl_phdr_info* object, size_t /*size*/, void* list) {
        if (fs::path(object->dlpi_name).is_absolute())
            static_cast<Paths*>(list)->emplace_back(object->dlpi_name);
        return 0;
    };
    dl_iterate_phdr(note, &loaded);
    return folders_holding(library, loaded);
}

Paths as_chosen(const NvidiaLibrary& /*library*/) { return listed_in(chosen_folders); }

Paths on_library_path(const NvidiaLibrary& /*library*/) { return listed_in("LD_LIBRARY_PATH"); }

/// The wheels for CUDA 12 put cuDNN and NCCL in the same folders, so it goes by the wheel's name.
Paths wheel_folders(const NvidiaLibrary& library, const Paths& sites) {
    Paths folders;
    for (const fs::path& site : sites) {
        if (!entries_matching(site, fmt::format("{}-*.dist-info", library.wheel)).empty())
            folders.push_back(site / library.wheel_folder);
    }
    return folders;
}

Paths beside_own_wheel(const NvidiaLibrary& library) { return wheel_folders(library, own_site_packages()); }

Paths in_wheels(const NvidiaLibrary& library) {
    static const Paths python_path = ask_python_for_its_path();
    return wheel_folders(library, python_path);
}

Paths in_conda(const NvidiaLibrary& /*library*/) {
    Paths prefixes = listed_in("CONDA_PREFIX");
    std::ranges::copy(prefixes_on_path("../conda-meta", ".."), back_inserter(prefixes));
    return library_folders_of(prefixes);
}

Paths in_named_toolkit(const NvidiaLibrary& /*library*/) {
    Paths prefixes = listed_in("CUDA_HOME");
    std::ranges::copy(listed_in("CUDA_PATH"), back_inserter(prefixes));
    std::ranges::copy(prefixes_on_path("nvcc", "../.."), back_inserter(prefixes));
    return library_folders_of(prefixes);
}

/// The plugin's run path, where a build from source notes its toolkit, and then the system's own folders.
Paths on_run_path(const NvidiaLibrary& /*library*/) {
    Dl_info symbol{};
    void* plugin = nullptr;
    Dl_serinfo sizes{};
    if (dladdr1(reinterpret_cast<void*>(&on_run_path), &symbol, &plugin, RTLD_DL_LINKMAP) == 0 ||
        dlinfo(plugin, RTLD_DI_SERINFOSIZE, &sizes) != 0)
        return {};
    std::vector<Dl_serinfo> room(sizes.dls_size / sizeof(Dl_serinfo) + 1, sizes);
    if (dlinfo(plugin, RTLD_DI_SERINFO, room.data()) != 0) return {};
    Paths folders;
    for (const Dl_serpath& entry : std::span(&room.front().dls_serpath[0], sizes.dls_cnt)) {
        if (fs::path(entry.dls_name).is_absolute()) folders.emplace_back(entry.dls_name);
    }
    return folders;
}

/// The cache lists its paths as C strings. A dlopen by name would read it too, but only after any relative
/// entry of LD_LIBRARY_PATH.
Paths known_to_ldconfig(const NvidiaLibrary& library) {
    return folders_holding(library, absolute_paths(std::ifstream("/etc/ld.so.cache"), '\0'));
}

Paths in_usual_toolkit(const NvidiaLibrary& /*library*/) {
    Paths prefixes{"/usr/local/cuda", "/opt/cuda"};
    std::ranges::copy(entries_matching("/usr/local", "cuda-13*"), back_inserter(prefixes));
    return library_folders_of(prefixes);
}

}  // namespace

fs::path find_library(const NvidiaLibrary& library) {
    const bool is_chosen = !variable(chosen_folders).empty();
    const std::vector places = is_chosen
                                   ? std::vector{&in_the_process, &as_chosen}
                                   : std::vector{&in_the_process, &on_library_path,   &beside_own_wheel,
                                                 &in_wheels,      &in_conda,          &in_named_toolkit,
                                                 &on_run_path,    &known_to_ldconfig, &in_usual_toolkit};
    for (const auto folders_of : places) {
        for (const fs::path& folder : folders_of(library)) {
            if (is_there(folder / library.file)) return folder / library.file;
        }
    }
    const std::string by_pip =
        library.from_pip.empty() ? "" : fmt::format("`pip install {}` or ", library.from_pip);
    throw unsupported(
        "cannot find {} ({}); install it with {}`conda install -c conda-forge {} cuda-version=13`, or add "
        "the "
        "absolute path of its folder to {}",
        library.name, library.file, by_pip, library.from_conda,
        is_chosen ? fmt::format("{}, which is set and so is all that is searched", chosen_folders)
                  : "LD_LIBRARY_PATH");
}

Paths entries_matching(const fs::path& folder, std::string_view pattern) {
    Paths entries;
    std::error_code ignored;
    for (const fs::path& entry : fs::directory_iterator(folder, ignored)) {
        if (matches_glob(pattern, entry.filename().string())) entries.push_back(entry);
    }
    std::ranges::sort(entries);
    return entries;
}

}  // namespace ortrain::cuda
