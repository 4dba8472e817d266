#include "data/sources/array_files.h"

#include <fmt/ranges.h>

#include <set>

#include "formats/idx.h"
#include "formats/npy.h"
#include "formats/safetensors.h"

namespace ortrain {
namespace {

namespace fs = std::filesystem;

using Names = std::set<std::string>;

bool has(std::string_view text, std::string_view part) { return text.find(part) != std::string_view::npos; }

std::string replaced(std::string text, std::string_view part, std::string_view by) {
    if (const size_t at = text.rfind(part); at != std::string::npos) text.replace(at, part.size(), by);
    return text;
}

// A file that was unpacked beside its archive is the same data.
fs::path without_gz(fs::path path) { return path.extension() == ".gz" ? path.replace_extension() : path; }

std::optional<fs::path> plain_or_gz(fs::path path) {
    std::error_code ignored;
    if (!fs::exists(path, ignored)) path += ".gz";
    return fs::exists(path, ignored) ? std::optional(path) : std::nullopt;
}

// The labels of train-images-idx3-ubyte are in train-labels-idx1-ubyte.
std::optional<fs::path> labels_beside(const fs::path& images) {
    const std::string name = without_gz(images).filename().string();
    if (!has(name, "images")) return std::nullopt;
    std::string labels = replaced(name, "images", "labels");
    if (const size_t at = labels.rfind("idx"); at != std::string::npos && at + 3 < labels.size()) {
        if (char& rank = labels[at + 3]; rank >= '2' && rank <= '9') rank = '1';
    }
    return plain_or_gz(images.parent_path() / labels);
}

Contents read_idx_pair(const fs::path& images) {
    Arrays arrays{{"images", read_idx(images)}};
    if (const auto labels = labels_beside(images)) arrays["labels"] = read_idx(*labels);
    return {images.string(), std::move(arrays)};
}

/// Of the files that are not hidden and have `part` in their names.
Names names_with(std::string_view part, const fs::path& folder) {
    Names names;
    std::error_code failure;
    for (const auto& entry : fs::directory_iterator(folder, failure)) {
        const std::string name = without_gz(entry.path()).filename().string();
        if (!name.starts_with('.') && has(name, part) && !entry.is_directory(failure)) names.insert(name);
    }
    if (failure) throw bad_input("cannot read {}: {}; check the path", folder.string(), failure.message());
    return names;
}

std::optional<Contents> read_idx_folder(const fs::path& folder, DataUse use) {
    const Names training = names_with("train-images", folder);
    Names held_out = names_with("t10k-images", folder);
    held_out.merge(names_with("test-images", folder));
    if (training.empty() && held_out.empty()) return std::nullopt;
    const Names& found = use == DataUse::Training ? training : held_out;
    if (found.empty()) {
        throw bad_input("{} is a folder with no file like {}-images-idx3-ubyte; name the file to read",
                        folder.string(), use == DataUse::Training ? "train" : "t10k");
    }
    if (found.size() > 1) {
        throw bad_input("{} holds several data sets; name one of {}", folder.string(),
                        fmt::join(found, ", "));
    }
    const fs::path images = folder / *found.begin();
    return read_idx_pair(plain_or_gz(images).value_or(images));
}

Tensor read_npy_file(const fs::path& path) {
    const MappedFile file(path);
    int64_t position = 0;
    const auto read_some = [&](std::span<std::byte> buffer) {
        const auto rest = file.bytes().subspan(position);
        const auto piece = rest.first(std::min({rest.size(), buffer.size(), size_t{1} << 20}));
        std::ranges::copy(piece, buffer.begin());
        evict_pages(piece);
        position += std::ssize(piece);
        return std::ssize(piece);
    };
    try {
        Stream stream(read_some, std::ssize(file.bytes()), mapper_of(file, [&] { return position; }));
        return read_npy(stream);
    } catch (const Error& error) {
        throw error.within(path.string());
    }
}

/// x_train.npy is the array x of the part train.
struct NpyName {
    std::string array;
    std::string part;

    explicit NpyName(const fs::path& file) : array(file.stem().string()) {
        for (const std::string name : {"train", "validation", "valid", "val", "test"}) {
            for (const std::string& affix : {name + '_', name + '-', '_' + name, '-' + name}) {
                const bool before = affix.starts_with(name);
                if (!part.empty() || !(before ? array.starts_with(affix) : array.ends_with(affix))) continue;
                array.erase(before ? 0 : array.size() - affix.size(), affix.size());
                part = name;
            }
        }
    }

    bool is_labels() const { return Names{"labels", "label", "y", "Y", "targets", "target"}.contains(array); }
};

Names npy_files_in(const fs::path& folder) {
    Names names = names_with(".npy", folder);
    std::erase_if(names, [](const std::string& name) { return !name.ends_with(".npy"); });
    return names;
}

bool has_subfolders(const fs::path& folder) {
    std::error_code ignored;
    return std::ranges::any_of(fs::directory_iterator(folder, ignored), [&](const auto& entry) {
        return !entry.path().filename().string().starts_with('.') && entry.is_directory(ignored);
    });
}

std::optional<Contents> read_npy_folder(const fs::path& folder, DataUse use) {
    const Names names = npy_files_in(folder);
    // With no labels among them, they are strays beside the folders of some images.
    const bool labelled =
        std::ranges::any_of(names, [](const std::string& name) { return NpyName(name).is_labels(); });
    if (names.empty() || (!labelled && has_subfolders(folder))) return std::nullopt;
    std::map<std::string, Names> parts;
    for (const std::string& name : names) parts[NpyName(name).part].insert(name);
    const auto wanted = use == DataUse::Training ? std::vector{"train", ""}
                                                 : std::vector{"val", "valid", "validation", "test", ""};
    const auto part = std::ranges::find_if(wanted, [&](const char* name) { return parts.contains(name); });
    if (part == wanted.end()) {
        throw bad_input("{} is a folder with no file like x_{}.npy; name the file to read", folder.string(),
                        wanted.front());
    }
    Contents contents{folder.string()};
    for (const std::string& name : parts[*part])
        contents.arrays[NpyName(name).array] = read_npy_file(folder / name);
    contents.notes.push_back(fmt::format("its arrays are {}", fmt::join(parts[*part], ", ")));
    return contents;
}

/// With the labels of the same part that lie beside it.
Contents read_lone_npy(const fs::path& path) {
    const NpyName own(path);
    Contents contents{path.string(), {{own.array, read_npy_file(path)}}};
    const fs::path folder = fs::absolute(path).parent_path();
    for (const std::string& name : npy_files_in(folder)) {
        const NpyName other(name);
        if (!other.is_labels() || other.part != own.part || other.array == own.array) continue;
        // They may belong to some other array in the folder, and then none are wanted or their lack is
        // reported.
        const Tensor array = read_npy_file(folder / name);
        const Tensor& examples = contents.arrays.at(own.array);
        if (array.rank() == 0 || examples.rank() == 0 || array.shape().front() != examples.shape().front())
            continue;
        contents.arrays["labels"] = array;
        contents.notes.push_back(fmt::format("its labels are taken from {}", name));
        break;
    }
    return contents;
}

/// Text, and not IDX, is what a gzip file with such a name holds.
bool is_named_as_text(const fs::path& path) {
    return Names{".csv", ".tsv", ".txt", ".json", ".jsonl", ".ndjson"}.contains(
        without_gz(path).extension().string());
}

}  // namespace

std::optional<Contents> read_array_files(const fs::path& path, DataUse use) {
    if (std::error_code ignored; fs::is_directory(path, ignored)) {
        std::optional<Contents> idx = read_idx_folder(path, use);
        return idx ? std::move(idx) : read_npy_folder(path, use);
    }
    const MappedFile file(path);
    const std::string_view start = file.text();
    if (is_safetensors(file.bytes())) return Contents{path.string(), read_safetensors(path)};
    if (start.starts_with("PK\3\4") || start.starts_with("PK\5\6"))
        return Contents{path.string(), read_npz(path)};
    if (start.starts_with(npy_magic)) return read_lone_npy(path);
    const bool idx = start.starts_with("\x1f\x8b") || start.starts_with(std::string_view("\0\0", 2));
    if (idx && !is_named_as_text(path)) return read_idx_pair(path);
    return std::nullopt;
}

}  // namespace ortrain
