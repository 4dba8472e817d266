#include "base/file_changes.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/mman.h>
#include <sys/vfs.h>
#include <unistd.h>

#include <algorithm>
#include <map>
#include <mutex>
#include <utility>
#include <vector>

#include "base/descriptor.h"
#include "base/error.h"

namespace ortrain {
namespace {

namespace fs = std::filesystem;

/// Of all snapshots together: a few seconds of copying. In a tmpfs they would be memory that no plan counts.
constexpr int64_t most_snapshot_bytes = int64_t{8} << 30;
constexpr int64_t most_snapshot_bytes_in_memory = 16 << 20;

struct Mapping {
    std::span<std::byte> bytes;
    fs::path path;
    FileVersion version;
    bool has_snapshot = false;

    bool is_rewritten() const {
        struct stat status{};
        if (has_snapshot || stat(path.c_str(), &status) != 0) return false;
        const FileVersion now(status);
        return now.device == version.device && now.inode == version.inode && now != version;
    }
};

struct Watched {
    std::mutex mutex;
    std::map<const std::byte*, Mapping> mappings;
    std::string spoilt;  ///< a file that was rewritten under a mapping that has ended, until it is reported
};

/// Never destroyed, since a static object may hold a mapping.
Watched& watched() {
    static auto* const all = new Watched;
    return *all;
}

const char* find_changed(const Watched& all) {
    if (!all.spoilt.empty()) return all.spoilt.c_str();
    for (const auto& [start, mapping] : all.mappings) {
        if (mapping.is_rewritten()) return mapping.path.c_str();
    }
    return nullptr;
}

/// Leaves most of the disk to the results.
int64_t room_for_snapshots(const fs::path& folder) {
    struct statfs disk{};
    if (statfs(folder.c_str(), &disk) != 0) return 0;
    return std::min(static_cast<int64_t>(disk.f_bavail / 4 * disk.f_bsize),
                    disk.f_type == TMPFS_MAGIC ? most_snapshot_bytes_in_memory : most_snapshot_bytes);
}

/// From the mapping and not the path, which may name another file by now.
bool copy_pages(std::span<std::byte> rest, int descriptor) {
    constexpr size_t piece_bytes = 2 << 20;
    while (!rest.empty()) {
        const std::span<std::byte> piece = rest.first(std::min(rest.size(), piece_bytes));
        fault_in(piece);
        const ssize_t written = write(descriptor, piece.data(), piece.size());
        if (written <= 0) return false;
        madvise(rest.data(), written, MADV_DONTNEED);
        rest = rest.subspan(written);
    }
    return true;
}

/// Returns false, having changed nothing, where no faithful copy could be made.
bool snapshot(const Mapping& mapping, const fs::path& folder) {
    std::string name = folder / fmt::format(".{}.snapshot-XXXXXX", mapping.path.filename().string());
    const Descriptor copy(mkostemp(name.data(), O_CLOEXEC));
    if (copy.number() < 0) return false;
    unlink(name.c_str());
    if (!copy_pages(mapping.bytes, copy.number()) || mapping.is_rewritten()) return false;
    if (mmap(mapping.bytes.data(), mapping.bytes.size(), PROT_READ | PROT_WRITE,
             MAP_PRIVATE | MAP_NORESERVE | MAP_FIXED, copy.number(), 0) == MAP_FAILED)
        throw over_limit("cannot map a copy of {}; give -o another folder", mapping.path.string());
    return true;
}

}  // namespace

FileVersion::FileVersion(const struct stat& status)
    : device(status.st_dev),
      inode(status.st_ino),
      bytes(status.st_size),
      modified_ns(status.st_mtim.tv_sec * 1'000'000'000 + status.st_mtim.tv_nsec) {}

void watch_mapping(std::span<std::byte> mapped, const fs::path& path, const FileVersion& version) {
    const std::scoped_lock lock(watched().mutex);
    watched().mappings.emplace(mapped.data(), Mapping{mapped, path, version});
}

void unwatch_mapping(const std::byte* start) {
    std::unique_lock lock(watched().mutex);
    const auto ended = watched().mappings.extract(start);
    lock.unlock();
    if (!ended || !ended.mapped().is_rewritten()) return;
    lock.lock();
    watched().spoilt = ended.mapped().path;
}

std::span<std::byte> mapping_around(const std::byte* address) {
    const std::scoped_lock lock(watched().mutex);
    const auto next = watched().mappings.upper_bound(address);
    if (next == watched().mappings.begin()) return {};
    const std::span<std::byte> mapping = std::prev(next)->second.bytes;
    return std::less()(address, std::to_address(mapping.end())) ? mapping : std::span<std::byte>();
}

void fault_in(std::span<const std::byte> bytes) {
    constexpr int populate_read = 22;  // MADV_POPULATE_READ, which Linux refuses harmlessly before 5.14
    const size_t lead = reinterpret_cast<uintptr_t>(bytes.data()) % sysconf(_SC_PAGESIZE);
    madvise(const_cast<std::byte*>(bytes.data()) - lead, lead + bytes.size(), populate_read);
}

void check_mapped_files() {
    const std::scoped_lock lock(watched().mutex);
    const char* const changed = find_changed(watched());
    if (changed == nullptr) return;
    const std::string name = changed;
    watched().spoilt.clear();
    throw bad_input("{}{}", name, changed_file_remedy);
}

const char* changed_file() noexcept {
    const std::scoped_lock lock(watched().mutex);
    return find_changed(watched());
}

void snapshot_mapped_files(const fs::path& folder) {
    const std::scoped_lock lock(watched().mutex);
    std::vector<Mapping*> smallest_first;
    for (auto& [start, mapping] : watched().mappings) {
        if (!mapping.has_snapshot) smallest_first.push_back(&mapping);
    }
    std::ranges::sort(smallest_first, {}, [](const Mapping* mapping) { return mapping->bytes.size(); });

    int64_t room = room_for_snapshots(folder.empty() ? "." : folder);
    for (Mapping* mapping : smallest_first) {
        room -= std::ssize(mapping->bytes);
        mapping->has_snapshot = room >= 0 && snapshot(*mapping, folder);
    }
}

}  // namespace ortrain
