#include "base/files.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <system_error>

#include "base/descriptor.h"
#include "base/error.h"
#include "base/file_changes.h"
#include "base/sizes.h"

namespace ortrain {
namespace {

std::string last_failure() { return std::generic_category().message(errno); }

struct Unmapper {
    size_t size;

    void operator()(std::byte* data) const {
        unwatch_mapping(data);
        munmap(data, size);
    }
};

size_t place_in_page(const std::byte* address) { return reinterpret_cast<uintptr_t>(address) % page_bytes(); }

// A rename survives a power cut only once its folder is synced. Not every file system can do that.
void sync_folder_of(const std::filesystem::path& path) {
    const Descriptor folder(
        open(std::filesystem::absolute(path).parent_path().c_str(), O_RDONLY | O_CLOEXEC));
    if (folder.number() >= 0) fsync(folder.number());
}

}  // namespace

std::optional<std::string_view> failed_download(std::string_view contents) {
    if (contents.empty()) return "it is empty; copy or download it again";
    if (contents.starts_with("version https://git-lfs"))
        return "it is a Git LFS pointer, not the file itself; run `git lfs pull`";
    for (const std::string_view start : {"<!DOCTYPE", "<!doctype", "<html"}) {
        if (contents.starts_with(start)) return "it is a web page; download the raw file instead";
    }
    return std::nullopt;
}

MappedFile::MappedFile(const std::filesystem::path& path) {
    const Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
    struct stat status{};
    if (file.number() < 0 || fstat(file.number(), &status) != 0) {
        throw bad_input("cannot read {}: {}; check the path", path.string(), last_failure());
    }
    if (!S_ISREG(status.st_mode)) {
        throw bad_input("cannot read {}: it is {}; name a file", path.string(),
                        S_ISDIR(status.st_mode) ? "a folder" : "a pipe or a device");
    }
    size_ = status.st_size;
    if (size_ == 0) return;

    void* start = mmap(nullptr, size_, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_NORESERVE, file.number(), 0);
    if (start == MAP_FAILED) throw over_limit("cannot map {}: {}", path.string(), last_failure());
    data_.reset(static_cast<std::byte*>(start), Unmapper{size_});
    watch_mapping({data_.get(), size_}, path, FileVersion(status));
}

bool is_in_mapped_file(const std::shared_ptr<std::byte>& pointer) {
    return std::get_deleter<Unmapper>(pointer) != nullptr;
}

// Reading one byte may map a whole huge page of the file, so all of those go. Other memory is left alone.
void evict_pages(std::span<const std::byte> mapped) {
    constexpr int64_t huge_page = 2 << 20;
    const std::span<std::byte> file = mapping_around(mapped.data());
    if (mapped.empty() || file.empty()) return;
    const int64_t offset = mapped.data() - file.data();
    const int64_t begin = offset / huge_page * huge_page;
    const int64_t end = std::min(align_up(offset + std::ssize(mapped), huge_page), std::ssize(file));
    madvise(file.data() + begin, end - begin, MADV_DONTNEED);
}

bool can_map_again(std::span<const std::byte> mapped) {
    return mapped.size() >= size_t{1} << 20 && place_in_page(mapped.data()) == 0;
}

bool map_again(std::span<const std::byte> mapped, std::byte* target) {
    if (!can_map_again(mapped) || place_in_page(target) != 0) return false;
    constexpr int keep_source = 4;  // MREMAP_DONTUNMAP, which takes files from Linux 5.13 on
    const size_t whole = mapped.size() / page_bytes() * page_bytes();
    // In two moves, because one that an older system refused would already have unmapped the target.
    void* twin =
        mremap(const_cast<std::byte*>(mapped.data()), whole, whole, MREMAP_MAYMOVE | keep_source, nullptr);
    if (twin == MAP_FAILED) return false;
    if (mremap(twin, whole, whole, MREMAP_MAYMOVE | MREMAP_FIXED, target) == MAP_FAILED)
        throw over_limit("cannot map {} of weights: {}", format_bytes(static_cast<int64_t>(whole)),
                         last_failure());
    std::ranges::copy(mapped.subspan(whole), target + whole);
    return true;
}

size_t page_bytes() { return sysconf(_SC_PAGESIZE); }

AtomicFile::AtomicFile(std::filesystem::path path) : path_(std::move(path)) {
    std::error_code ignored;
    if (const auto status = std::filesystem::status(path_, ignored);
        exists(status) && !is_regular_file(status)) {
        throw bad_input("cannot write {}: it is not a regular file; name a file", path_.string());
    }
    static std::atomic<int> serial;
    temporary_ = path_;
    temporary_.replace_filename(
        fmt::format(".{}.{}-{}.partial", path_.filename().string(), getpid(), serial++));
    descriptor_ = open(temporary_.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_NOFOLLOW | O_CLOEXEC, 0666);
    if (descriptor_ < 0) fail();
}

void AtomicFile::remove_leftovers(const std::filesystem::path& path) {
    std::error_code ignored;
    for (const auto& entry : std::filesystem::directory_iterator(path.parent_path(), ignored)) {
        const std::string name = entry.path().filename().string();
        if (name.starts_with("." + path.filename().string()) && name.ends_with(".partial"))
            std::filesystem::remove(entry.path(), ignored);
    }
}

AtomicFile::~AtomicFile() {
    if (descriptor_ < 0) return;
    close(descriptor_);
    unlink(temporary_.c_str());
}

void AtomicFile::write(std::span<const std::byte> bytes) {
    if (bytes.size() > page_bytes()) fault_in(bytes);
    while (!bytes.empty()) {
        const ssize_t written = ::write(descriptor_, bytes.data(), bytes.size());
        if (written < 0 && errno != EINTR) fail();
        if (written > 0) bytes = bytes.subspan(written);
    }
}

void AtomicFile::seek(size_t offset) {
    if (lseek(descriptor_, static_cast<off_t>(offset), SEEK_SET) < 0) fail();
}

void AtomicFile::commit() {
    check_mapped_files();  // from which the contents may have come
    if (fsync(descriptor_) != 0 || rename(temporary_.c_str(), path_.c_str()) != 0) fail();
    close(descriptor_);
    descriptor_ = -1;
    sync_folder_of(path_);
}

void AtomicFile::fail() const {
    if (errno == ENOSPC || errno == EDQUOT || errno == EFBIG) {
        throw over_limit("cannot write {}: {}; free some space or write elsewhere", path_.string(),
                         last_failure());
    }
    throw bad_input("cannot write {}: {}; choose a folder that exists and is writable", path_.string(),
                    last_failure());
}

}  // namespace ortrain
