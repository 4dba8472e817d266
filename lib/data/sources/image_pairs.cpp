#include "data/sources/image_pairs.h"

#include "data/sources/image_folder.h"
#include "data/words.h"
#include "formats/image_formats.h"

namespace ortrain {
namespace {

namespace fs = std::filesystem;

std::optional<std::string> first_named(const Names& entries, std::span<const std::string_view> names) {
    for (const std::string_view name : names) {
        const auto found = std::ranges::find(entries, name, folded);
        if (found != entries.end()) return *found;
    }
    return std::nullopt;
}

std::string stem_of(const std::string& file) { return fs::path(file).replace_extension().string(); }

/// Without what data sets add to tell the two apart, as in 17_mask.png, 17.jpg.png and 0017x4.png.
std::string bare_stem_of(const std::string& file) {
    static constexpr auto endings = std::to_array<std::string_view>(
        {"_mask", "_masks", "_label", "_labels", "_gt", "_seg", "_segmentation", "_image", "_img", "_input",
         "_target", "_lr", "_hr", "_noisy", "_clean", "x2", "x3", "x4", "x8"});
    const std::string stem = stem_of(file);
    std::string bare = folded(has_image_extension(stem) ? stem_of(stem) : stem);
    const auto* ending =
        std::ranges::find_if(endings, [&](std::string_view each) { return bare.ends_with(each); });
    if (ending != endings.end()) bare.resize(bare.size() - ending->size());
    return bare;
}

/// For each image, its partner among the files of the folder.
Names partners_of(const Names& images, const fs::path& folder, std::string_view partner, Reading& reading) {
    std::multimap<std::string, std::string> by_stem;
    std::multimap<std::string, std::string> by_bare_stem;
    for (const std::string& file : files_within(folder)) {
        if (!has_image_extension(file)) continue;
        by_stem.emplace(stem_of(file), file);
        by_bare_stem.emplace(bare_stem_of(file), file);
    }
    Names partners;
    Names lonely;
    for (const std::string& image : images) {
        auto [first, last] = by_stem.equal_range(stem_of(image));
        if (first == last) std::tie(first, last) = by_bare_stem.equal_range(bare_stem_of(image));
        if (first == last) {
            lonely.push_back(image);
        } else if (std::next(first) == last) {
            partners.push_back(first->second);
        } else {
            throw bad_input("{} and {} could both be the {} of {}; remove one", shown(first->second),
                            shown(std::next(first)->second), partner, shown(image));
        }
    }
    if (!lonely.empty()) {
        throw bad_input("{} has no {} for {}; give each image one of the same name, or remove the image",
                        folder.string(), partner, listed(lonely));
    }
    if (by_stem.size() > partners.size())
        reading.warn("{} has {} with no image", folder.string(),
                     counted(std::ssize(by_stem) - std::ssize(partners), partner));
    return partners;
}

/// A bad one cannot be skipped, since its image would be left without.
ImageFileSet open_partners(const fs::path& folder, Names files, Reading& reading) {
    DataOptions options = reading.options;
    options.skips_bad_images = false;
    Reading own{reading.use, options};
    try {
        ImageFolder partners = open_images(folder, files, own);
        reading.contents.lazy_hash += own.contents.lazy_hash;
        return {folder, std::move(files), std::move(partners.facts)};
    } catch (const Error& error) {
        const std::string_view message = error.what();
        throw bad_input("{}: {}; save them again as PNG", folder.string(),
                        message.substr(0, message.rfind(';')));
    }
}

void check_proportions(const ImagePairs& pairs, std::string_view partner) {
    for (size_t file = 0; file < pairs.images.files.size(); ++file) {
        const ImageSize own = pairs.images.facts[file].size;
        const ImageSize other = pairs.partners.facts[file].size;
        if (are_in_proportion(own, other)) continue;
        const bool is_turned = own == ImageSize{other.width, other.height};
        throw bad_input("{} is {}x{}, but its {} {} is {}x{}; {}", pairs.images.files[file], own.height,
                        own.width, partner, pairs.partners.path(file).string(), other.height, other.width,
                        is_turned ? "one is turned, perhaps by its EXIF data, so save both upright"
                                  : "they must show the same area");
    }
}

}  // namespace

bool PairedFolders::are_among(const Names& folders) const {
    return first_named(folders, images) && first_named(folders, partners);
}

bool are_in_proportion(ImageSize a, ImageSize b) {
    return std::abs(a.height * b.width - a.width * b.height) <=
           std::max({a.height, a.width, b.height, b.width});
}

fs::path folder_named(const fs::path& root, std::span<const std::string_view> names) {
    const std::optional<std::string> name =
        is_folder(root) ? first_named(entries_of(root), names) : std::nullopt;
    return name && is_folder(root / *name) ? root / *name : fs::path();
}

ImageFileSet open_image_set(const fs::path& path, Reading& reading) {
    ImageFolder images = is_folder(path)
                             ? open_images(path, files_within(path), reading)
                             : open_images(path.parent_path(), {path.filename().string()}, reading);
    return {std::move(images.path), reading.contents.files, std::move(images.facts)};
}

ImagePairs open_image_pairs(const fs::path& path, const PairedFolders& names, Reading& reading) {
    const fs::path root = is_folder(path) ? part_to_read(path, reading) : path;
    const fs::path images = folder_named(root, names.images);
    fs::path partners = folder_named(root, names.partners);
    if (partners.empty()) reading.lack_labels();
    if (reading.wants_labels() && (images.empty() || partners.empty())) {
        throw bad_input("it has no folder {}; name a folder that holds {}/ and {}/",
                        (images.empty() ? names.images : names.partners).front(), names.images.front(),
                        names.partners.front());
    }
    const fs::path part = images.empty() ? root : part_to_read(images, reading);
    ImagePairs pairs{open_image_set(part, reading)};
    if (!reading.wants_labels()) return pairs;
    if (part != images && is_folder(partners / part.filename())) partners /= part.filename();
    pairs.partners =
        open_partners(partners, partners_of(pairs.images.files, partners, names.partner, reading), reading);
    check_proportions(pairs, names.partner);
    return pairs;
}

}  // namespace ortrain
