#include "data/sources/image_folder.h"

#include <fmt/ranges.h>

#include <utility>

#include "base/files.h"
#include "base/machine.h"
#include "data/words.h"
#include "formats/hash.h"
#include "formats/image_formats.h"

namespace ortrain {
namespace {

namespace fs = std::filesystem;

bool is_among(const std::string& name, std::initializer_list<std::string_view> names) {
    return std::ranges::count(names, folded(name)) > 0;
}

/// Follows links, but not back into a folder that it is `within`.
void list_files(const fs::path& folder, const std::string& prefix, std::vector<fs::path> within,
                Names& files) {
    std::error_code ignored;
    const fs::path real = fs::canonical(folder, ignored);
    if (std::ranges::count(within, real) > 0) return;
    within.push_back(real);
    for (const std::string& name : entries_of(folder)) {
        if (is_folder(folder / name)) {
            list_files(folder / name, prefix + name + '/', within, files);
        } else {
            files.push_back(prefix + name);
        }
    }
}

ImageFinding examine(const fs::path& path) {
    const bool named_so = has_image_extension(path);
    bool looks_so = false;
    try {
        const MappedFile file(path);
        looks_so = is_image(file.bytes());
        if (named_so || looks_so) return {inspect_image(file.bytes()), std::ssize(file.bytes())};
    } catch (const Error& error) {
        if (named_so || looks_so) return {.fault = error.what()};
    }
    return {};
}

/// Each thread has a whole file in memory, so large files get few threads.
void report_unreadable(Names faults, int64_t readable, Reading& reading) {
    if (faults.empty()) return;
    const int64_t count = std::ssize(faults);
    const bool skips = readable > 0 && (reading.options.skips_bad_images || reading.options.as_version_1);
    constexpr int64_t most_named = 10;
    if (count > most_named && !skips) {
        faults.resize(most_named);
        faults.push_back(fmt::format("and {} more", count - most_named));
    }
    const std::string what =
        fmt::format("{} of {} images cannot be read: {}", count, count + readable, fmt::join(faults, ", "));
    if (skips) return reading.warn("{}; they are skipped", what);
    throw bad_input("{}; save them again as JPEG or PNG{}", what,
                    readable > 0 ? ", or add --skip-bad-images to leave them out" : "");
}

/// Whether the images lie in folders of classes. One folder alone gives training nothing to tell apart.
bool has_classes(const Names& files, const std::vector<ImageFinding>& findings, DataUse use) {
    Dictionary folders;
    for (size_t at = 0; at < files.size(); ++at) {
        const size_t slash = files[at].find('/');
        if (findings[at].facts && slash != std::string::npos)
            folders.add(std::string_view(files[at]).substr(0, slash));
    }
    return folders.size() > (use == DataUse::Training ? 1 : 0);
}

/// Keeps the readable images among the files, as the examples.
std::vector<ImageFacts> keep_images(const fs::path& folder, const Names& files, Reading& reading) {
    const std::vector<ImageFinding> findings = examine_images(folder, files, reading);
    if (!has_classes(files, findings, reading.use)) reading.lack_labels();
    Contents& contents = reading.contents;
    std::vector<ImageFacts> facts;
    Names faults;
    Names loose;
    for (size_t at = 0; at < files.size(); ++at) {
        const ImageFinding& finding = findings[at];
        contents.loading_bytes +=
            sizeof(ImageFinding) + 2 * (sizeof(ImageFacts) + sizeof(std::string) + files[at].size());
        if (reading.wants_labels() && files[at].find('/') == std::string::npos) {
            if (finding.facts || !finding.fault.empty()) loose.push_back(files[at]);
        } else if (finding.facts) {
            facts.push_back(*finding.facts);
            contents.files.push_back(files[at]);
            contents.lazy_hash = hash_of(files[at], contents.lazy_hash + finding.file_bytes);
        } else if (!finding.fault.empty()) {
            faults.push_back(fmt::format("{} ({})", files[at], finding.fault));
        }
    }
    report_unreadable(faults, std::ssize(facts), reading);
    if (facts.empty() && !loose.empty())
        throw bad_input(
            "its images have no classes; put those of each class in a folder, and name the folder of those "
            "folders. An image-to-image model takes inputs/ and targets/, or images/ and masks/");
    if (facts.empty())
        throw bad_input(
            "it is a folder with no images, .npy arrays or files like train-images-idx3-ubyte; "
            "name a file");
    if (!loose.empty())
        reading.warn("images outside the folders of the classes are skipped: {}", listed(loose));
    return facts;
}

}  // namespace

Names entries_of(const fs::path& folder) {
    Names names;
    std::error_code failure;
    for (fs::directory_iterator entry(folder, failure), end; !failure && entry != end;
         entry.increment(failure)) {
        std::string name = entry->path().filename().string();
        if (!name.starts_with('.') && name != "__MACOSX" && name != "@eaDir")
            names.push_back(std::move(name));
    }
    if (failure)
        throw bad_input("cannot read {}: {}; check its permissions", folder.string(), failure.message());
    std::ranges::sort(names);
    return names;
}

bool is_folder(const fs::path& path) {
    std::error_code ignored;
    return fs::is_directory(path, ignored);
}

std::vector<ImageFinding> examine_images(const fs::path& folder, const Names& files, Reading& reading) {
    constexpr int64_t room = 32 << 20;
    int64_t largest = 1;
    for (const std::string& file : files) {
        std::error_code failure;
        const auto bytes = static_cast<int64_t>(fs::file_size(folder / file, failure));
        if (!failure) largest = std::max(largest, bytes);
    }
    const int64_t wanted = reading.options.threads > 0 ? reading.options.threads : usable_cores();
    const int64_t threads = std::clamp<int64_t>(room / largest, 1, wanted);

    std::vector<ImageFinding> findings(files.size());
    in_parallel(std::ssize(files), static_cast<int>(threads),
                [&](int64_t at) { findings[at] = examine(folder / files[at]); });
    // One file is counted with its decoding.
    reading.contents.loading_bytes += (threads - 1) * largest;
    return findings;
}

fs::path part_to_read(const fs::path& folder, Reading& reading) {
    Names parts = entries_of(folder);
    std::erase_if(parts, [&](const std::string& name) { return !is_folder(folder / name); });
    const auto named = [&](std::initializer_list<std::string_view> names) {
        return std::ranges::find_if(parts, [&](const std::string& name) { return is_among(name, names); });
    };
    const auto training = named({"train", "training"});
    const auto validation = named({"val", "valid", "validation"});
    const auto test = named({"test", "testing"});
    const auto found = (training != parts.end()) + (validation != parts.end()) + (test != parts.end());
    if (training == parts.end() || found != std::ssize(parts)) return folder;  // a train may be a vehicle
    const auto chosen = reading.use == DataUse::Training ? training
                        : validation != parts.end()      ? validation
                                                         : test;
    if (chosen == parts.end())
        throw bad_input("it has no folder val or test beside {}; name the folder to read", *training);
    reading.note("the files in {} are read", shown(*chosen));
    return folder / *chosen;
}

Names files_within(const fs::path& folder) {
    Names files;
    list_files(folder, "", {}, files);
    return files;
}

Names peek_folders(const fs::path& folder) {
    Names names = entries_of(folder);
    std::erase_if(names, [&](const std::string& name) { return !is_folder(folder / name); });
    const auto training = std::ranges::find_if(
        names, [](const std::string& name) { return is_among(name, {"train", "training"}); });
    return training == names.end() ? names : entries_of(folder / *training);
}

ImageFolder open_images(const fs::path& folder, const Names& files, Reading& reading) {
    const DataNeeds::Labels labels = std::exchange(reading.needs.labels, DataNeeds::Labels::None);
    ImageFolder images{folder, keep_images(folder, files, reading)};
    reading.needs.labels = labels;
    return images;
}

ImageFolder open_image_folder(const fs::path& path, Reading& reading) {
    const bool lone = !is_folder(path);
    const fs::path folder = lone ? path.parent_path() : part_to_read(path, reading);
    Names files;
    if (lone) {
        files.push_back(path.filename().string());
    } else {
        list_files(folder, "", {}, files);
    }
    return {folder, keep_images(folder, files, reading)};
}

}  // namespace ortrain
