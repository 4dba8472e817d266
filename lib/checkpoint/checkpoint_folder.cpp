#include "checkpoint/checkpoint_folder.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <cstring>

#include "base/error.h"
#include "base/files.h"

namespace ortrain {

namespace fs = std::filesystem;

fs::path checkpoint_in(const fs::path& folder) { return folder / "checkpoint.safetensors"; }

fs::path make_checkpoint_folder(const fs::path& output) {
    for (int number = 1;; ++number) {
        fs::path folder = output;
        folder.replace_extension(number == 1 ? "checkpoint" : fmt::format("{}.checkpoint", number));
        if (!exists(symlink_status(folder)) && create_directory(folder)) return folder;
    }
}

CheckpointLock::CheckpointLock(const fs::path& folder) {
    std::error_code failure;
    fs::create_directories(folder, failure);
    if (!failure) descriptor_ = ::open((folder / ".lock").c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666);
    if (descriptor_ < 0) {
        throw bad_input("cannot write to {}: {}; give --checkpoint a folder that is writable",
                        folder.string(), failure ? failure.message() : std::strerror(errno));
    }
    // Some network file systems have no locks, which is no reason to refuse them.
    if (flock(descriptor_, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
        close(descriptor_);
        throw bad_input("another run is using {}; wait for it, or give --checkpoint another folder",
                        folder.string());
    }
    AtomicFile::remove_leftovers(checkpoint_in(folder));
}

CheckpointLock::~CheckpointLock() { close(descriptor_); }

}  // namespace ortrain
