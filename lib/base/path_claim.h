#pragma once

#include <filesystem>

#include "base/descriptor.h"

namespace ortrain {

/// Shows others, for as long as it lasts, that a path is going to be written. It is a lock on one byte of the
/// path's folder, so it leaves no file behind. A network file system may show it only on the same machine.
class PathClaim {
public:
    explicit PathClaim(const std::filesystem::path& path);

    /// Whether there is another claim to the path.
    bool is_contested() const;

private:
    Descriptor folder_;
    off_t byte_;
};

}  // namespace ortrain
