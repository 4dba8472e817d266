#pragma once

#include <sys/stat.h>

#include <filesystem>
#include <span>

/// A mapped file shows what other programs write to it, and faults where they truncate it. These functions
/// make that harmless, or else name the file. Replacing or removing a file never affects its mappings.
namespace ortrain {

/// Tells one state of a file from another.
struct FileVersion {
    explicit FileVersion(const struct stat& status);

    dev_t device;
    ino_t inode;
    off_t bytes;
    int64_t modified_ns;

    bool operator==(const FileVersion&) const = default;
};

/// MappedFile reports each mapping as it begins and before it ends.
void watch_mapping(std::span<std::byte> mapped, const std::filesystem::path& path,
                   const FileVersion& version);
void unwatch_mapping(const std::byte* start);

/// The whole mapping that the address lies in, or else nothing.
std::span<std::byte> mapping_around(const std::byte* address);

/// Maps the pages in at once. write() is several times slower where it meets one that is not.
void fault_in(std::span<const std::byte> bytes);

/// Throws an Error that names a file that was rewritten while it was mapped. It costs a stat() for each
/// mapping that has no snapshot.
void check_mapped_files();

/// For a signal handler, since it allocates nothing: the name of such a file, or null. The message goes on
/// with `changed_file_remedy`.
const char* changed_file() noexcept;
constexpr std::string_view changed_file_remedy =
    " was rewritten while ortrain was reading it; run the command again, and leave the file alone until it "
    "ends, or work on a copy";

/// Backs the present mappings with nameless copies in `folder`, after which their files may change. Files
/// that would take too long or too much room stay as they are. Call it before any map_again().
void snapshot_mapped_files(const std::filesystem::path& folder);

}  // namespace ortrain
