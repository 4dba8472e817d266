#pragma once

#include <filesystem>
#include <optional>

#include "base/descriptor.h"

namespace ortrain {

/// Makes those who change a path take turns, through a hidden file beside it that lasts as long as the lock.
/// Some network file systems have no locks, which is no reason to refuse them.
class PathLock {
public:
    explicit PathLock(const std::filesystem::path& path);
    ~PathLock();

private:
    std::filesystem::path path_;
    std::optional<Descriptor> file_;
};

}  // namespace ortrain
