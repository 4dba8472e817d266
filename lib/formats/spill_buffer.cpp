#include "formats/spill_buffer.h"

#include <fcntl.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <system_error>

#include "base/error.h"
#include "formats/hash.h"

namespace ortrain {
namespace {

std::string scratch_folder() {
    const char* const chosen = std::getenv("TMPDIR");
    return chosen != nullptr && *chosen != '\0' ? chosen : "/var/tmp";
}

Error scratch_failure() {
    const std::string reason = std::generic_category().message(errno);
    return over_limit(
        "data of this size needs a scratch file in {}: {}; set TMPDIR to a folder on a disk with room",
        scratch_folder(), reason);
}

std::shared_ptr<const Descriptor> open_scratch_file() {
    std::string name = scratch_folder() + "/ortrain-XXXXXX";
    const int number = mkostemp(name.data(), O_CLOEXEC);
    if (number < 0) throw scratch_failure();
    unlink(name.c_str());
    return std::make_shared<const Descriptor>(number);
}

}  // namespace

void SpillBuffer::append(std::span<const std::byte> bytes) {
    if (!tail_.empty() && std::ssize(tail_) + std::ssize(bytes) > most_resident_) spill();
    if (const size_t wanted = tail_.size() + bytes.size(); wanted > tail_.capacity())
        tail_.reserve(std::max(wanted, std::min<size_t>(2 * tail_.capacity(), most_resident_)));
    tail_.insert(tail_.end(), bytes.begin(), bytes.end());
}

void SpillBuffer::spill() {
    if (!file_) file_ = open_scratch_file();
    for (std::span<const std::byte> rest = tail_; !rest.empty();) {
        const ssize_t written = write(file_->number(), rest.data(), rest.size());
        if (written < 0 && errno != EINTR) throw scratch_failure();
        rest = rest.subspan(std::max<ssize_t>(written, 0));
    }
    spilled_ = size();
    tail_.clear();
}

void SpillBuffer::read(int64_t offset, std::span<std::byte> to) const {
    ensure(offset >= 0 && offset + std::ssize(to) <= size(), "a read lies within the buffer");
    while (!to.empty() && offset < spilled_) {
        const ssize_t count =
            pread(file_->number(), to.data(), std::min(std::ssize(to), spilled_ - offset), offset);
        if (count < 0 && errno == EINTR) continue;
        if (count <= 0) throw scratch_failure();
        to = to.subspan(count);
        offset += count;
    }
    if (!to.empty()) std::copy_n(tail_.begin() + (offset - spilled_), to.size(), to.begin());
}

uint64_t SpillBuffer::hash(uint64_t before) const {
    std::vector<std::byte> piece;
    int64_t offset = 0;
    const auto next = [&] {
        piece.resize(std::min<int64_t>(size() - offset, 1 << 18));
        read(offset, piece);
        offset += std::ssize(piece);
        return std::span<const std::byte>(piece);
    };
    return hash_pieces(next, before);
}

MappedFile SpillBuffer::map() {
    spill();
    tail_.shrink_to_fit();
    return MappedFile(fmt::format("/proc/self/fd/{}", file_->number()));
}

}  // namespace ortrain
