#include "base/path_claim.h"

#include <fcntl.h>

namespace ortrain {
namespace {

struct flock lock_on(off_t byte, short type) {
    return {.l_type = type, .l_whence = SEEK_SET, .l_start = byte, .l_len = 1};
}

}  // namespace

PathClaim::PathClaim(const std::filesystem::path& path)
    : folder_(open(absolute(path).parent_path().c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC)),
      byte_(static_cast<off_t>(hash_value(path.filename()) >> 2)) {
    // A folder takes only read locks. They keep nobody out, but they can be seen.
    struct flock lock = lock_on(byte_, F_RDLCK);
    fcntl(folder_.number(), F_OFD_SETLK, &lock);
}

bool PathClaim::is_contested() const {
    struct flock lock = lock_on(byte_, F_WRLCK);
    return fcntl(folder_.number(), F_OFD_GETLK, &lock) == 0 && lock.l_type != F_UNLCK;
}

}  // namespace ortrain
