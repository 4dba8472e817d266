#include "kernels/cuda/libraries/import.h"

#include <dlfcn.h>

#include <map>
#include <mutex>

#include "base/error.h"
#include "kernels/cuda/libraries/search.h"

namespace ortrain::cuda {
namespace {

namespace fs = std::filesystem;

struct Loaded {
    fs::path path;
    void* handle = nullptr;
};

void* open_file(const NvidiaLibrary& library, const fs::path& path) {
    if (void* handle = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL)) return handle;
    throw unsupported("cannot load {} from {}: {}; install what it lacks, or install it again", library.name,
                      path.parent_path().string(), dlerror());
}

void open_parts(const NvidiaLibrary& library, const fs::path& path) {
    std::error_code ignored;
    for (const std::string_view pattern : library.parts) {
        Paths parts = entries_matching(path.parent_path(), pattern);
        if (parts.empty()) parts = entries_matching(fs::canonical(path, ignored).parent_path(), pattern);
        for (const fs::path& part : parts) open_file(library, part);
    }
}

const Loaded& load(const NvidiaLibrary& library) {
    static std::recursive_mutex mutex;
    // Never destroyed, since a static object's destructor may make a function's first call.
    static auto& loaded = *new std::map<std::string_view, Loaded>;

    const std::scoped_lock lock(mutex);
    if (const auto known = loaded.find(library.file); known != loaded.end()) return known->second;
    const fs::path path = find_library(library);
    for (const NvidiaLibrary* used : library.uses) {
        if (used != nullptr) load(*used);
    }
    open_parts(library, path);
    return loaded[library.file] = {path, open_file(library, path)};
}

}  // namespace

void load_driver_or_stub() {
    if (dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL) == nullptr) load(nvidia::driver_stub);
}

void* address_in(const NvidiaLibrary& library, const char* function) {
    const Loaded& loaded = load(library);
    if (void* address = dlsym(loaded.handle, function)) return address;
    throw unsupported("{} has no {}; install a newer {}, as with `pip install --upgrade {}`",
                      loaded.path.string(), function, library.name, library.from_pip);
}

}  // namespace ortrain::cuda
