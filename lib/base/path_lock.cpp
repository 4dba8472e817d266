#include "base/path_lock.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>

#include <cerrno>

namespace ortrain {

PathLock::PathLock(const std::filesystem::path& path)
    : path_(path.parent_path() / ("." + path.filename().string() + ".lock")) {
    for (;;) {
        const int file =
            file_.emplace(open(path_.c_str(), O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0666)).number();
        if (flock(file, LOCK_EX) != 0) {
            if (errno == EINTR) continue;
            return;
        }
        // The last holder removes the file, and a lock on a removed file keeps nobody out.
        struct stat held{};
        struct stat named{};
        if (fstat(file, &held) != 0 || (stat(path_.c_str(), &named) == 0 && held.st_ino == named.st_ino))
            return;
    }
}

PathLock::~PathLock() {
    if (file_->number() >= 0) unlink(path_.c_str());
}

}  // namespace ortrain
