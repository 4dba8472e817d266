#include "onnx/default_output.h"

#include <fmt/format.h>

#include "base/path_lock.h"
#include "onnx/file/external_data.h"

namespace ortrain {

namespace fs = std::filesystem;

fs::path numbered_name(const fs::path& path) {
    for (int number = 1;; ++number) {
        fs::path name = path;
        name.replace_extension(fmt::format("{}{}", number, path.extension().string()));
        if (!is_taken(name)) return name;
    }
}

std::optional<FileVersion> DefaultOutput::version() const {
    struct stat status{};
    if (stat(path_.c_str(), &status) != 0 || !S_ISREG(status.st_mode)) return std::nullopt;
    return FileVersion(status);
}

std::optional<fs::path> DefaultOutput::write(const std::function<void()>& write_model) {
    const PathLock lock(path_);
    std::optional<fs::path> aside;
    if (const std::optional<FileVersion> found = version(); found && found != own_)
        rename_model(path_, aside.emplace(numbered_name(path_)));
    try {
        write_model();
    } catch (...) {
        if (aside && !is_taken(path_)) rename_model(*aside, path_);
        throw;
    }
    adopt();
    return aside;
}

}  // namespace ortrain
