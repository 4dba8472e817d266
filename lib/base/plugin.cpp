#include "base/plugin.h"

#include <dlfcn.h>

#include <cstdlib>
#include <filesystem>
#include <optional>
#include <vector>

#include "base/error.h"

#define QUOTED(word) #word
#define NAME_OF(macro) QUOTED(macro)

namespace ortrain {
namespace {

namespace fs = std::filesystem;

/// The folder of the binary or the library that this code is in. For a plugin that loads another, it is the
/// library's.
fs::path own_folder() {
    Dl_info info{};
    dladdr(reinterpret_cast<void*>(&own_folder), &info);
    const fs::path named = info.dli_fname != nullptr ? info.dli_fname : "";
    // A program is known only by the word that started it.
    const bool is_library = named.filename().string().starts_with("libortrain");
    std::error_code ignored;
    const fs::path folder =
        fs::weakly_canonical(is_library ? named : "/proc/self/exe", ignored).parent_path();
    return named.filename().string().starts_with("libortrain_") ? folder.parent_path() : folder;
}

std::optional<fs::path> find_plugin(std::string_view name) {
    std::vector<fs::path> folders{own_folder() / "ortrain", own_folder().parent_path() / "lib/ortrain"};
    // Without /proc these are relative, and the working folder must not supply code.
    std::erase_if(folders, [](const fs::path& folder) { return folder.is_relative(); });
    if (const char* chosen = std::getenv("ORTRAIN_PLUGINS"); chosen != nullptr && *chosen != '\0')
        folders.insert(folders.begin(), chosen);
    for (const fs::path& folder : folders) {
        fs::path path = folder / fmt::format("libortrain_{}.so", name);
        if (std::error_code ignored; fs::exists(path, ignored)) return path;
    }
    return std::nullopt;
}

}  // namespace

bool has_plugin(std::string_view name) { return find_plugin(name).has_value(); }

void* plugin_symbol(std::string_view name) {
    const std::optional<fs::path> path = find_plugin(name);
    if (!path) {
        throw unsupported(
            "this ortrain has no {0} plugin, libortrain_{0}.so; build it where that toolkit is installed",
            name);
    }
    void* library = dlopen(path->c_str(), RTLD_NOW | RTLD_LOCAL);
    if (library == nullptr) {
        throw unsupported("cannot load the {} plugin: {}; install that library, or add it to LD_LIBRARY_PATH",
                          name, dlerror());
    }
    if (void* symbol = dlsym(library, NAME_OF(ORTRAIN_PLUGIN_SYMBOL))) return symbol;
    throw unsupported("{} belongs to another version of ortrain; install the two together", path->string());
}

}  // namespace ortrain
