#pragma once

#include <filesystem>
#include <functional>
#include <optional>

#include "base/file_changes.h"

namespace ortrain {

/// The next numbered name for what lies at a path: `a.trained.1.onnx` for `a.trained.onnx`.
std::filesystem::path numbered_name(const std::filesystem::path& path);

/// A model's path that the user did not choose, so that what lies there may be another command's result.
class DefaultOutput {
public:
    explicit DefaultOutput(std::filesystem::path path) : path_(std::move(path)) {}

    /// Says that the file now at the path may be replaced.
    void adopt() { own_ = version(); }

    /// Calls `write_model`, which writes the path. A file there that is not this object's own first moves to
    /// the numbered name that is returned, with its external data. Concurrent commands take turns.
    std::optional<std::filesystem::path> write(const std::function<void()>& write_model);

private:
    std::optional<FileVersion> version() const;

    std::filesystem::path path_;
    std::optional<FileVersion> own_;
};

}  // namespace ortrain
