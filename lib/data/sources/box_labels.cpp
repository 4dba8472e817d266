#include "data/sources/box_labels.h"

#include <ranges>

#include "data/read_records.h"
#include "data/sources/box_files.h"
#include "data/sources/image_folder.h"
#include "data/sources/image_pairs.h"
#include "data/sources/text_lines.h"
#include "data/words.h"
#include "formats/text_file.h"

namespace ortrain {
namespace {

namespace fs = std::filesystem;

bool is_there(const fs::path& path) {
    std::error_code ignored;
    return exists(path, ignored);
}

/// Empty where none is there.
fs::path first_existing(const std::vector<fs::path>& paths) {
    const auto found = std::ranges::find_if(paths, is_there);
    return found == paths.end() ? fs::path() : found->lexically_normal();
}

/// Windows writes backslashes.
fs::path portable(std::string path) {
    std::ranges::replace(path, '\\', '/');
    return path;
}

/// What `parse` makes of a file's text. An Error names the file, unless it is the one that the user named.
template <class Parse>
auto parsed(const fs::path& path, const Reading& reading, Parse parse, bool is_named = false) {
    const MappedFile file(path);
    try {
        return parse(TextFile(file, reading.options.encoding).text());
    } catch (const Error& error) {
        throw is_named ? error : error.within(path.string());
    }
}

Names lines_of(std::string_view text) {
    Names lines;
    for (const auto line : std::views::split(text, line_end_of(text)))
        lines.emplace_back(trimmed({line.begin(), line.end()}));
    std::erase(lines, "");
    return lines;
}

/// They are named from the deepest folder that holds them all.
ImageFileSet open_listed(const std::vector<fs::path>& paths, Reading& reading) {
    if (paths.empty()) throw bad_input("it lists no images; add some");
    std::vector<fs::path> whole;
    for (const fs::path& path : paths) whole.push_back(absolute(path).lexically_normal());
    fs::path folder = whole.front().parent_path();
    for (const fs::path& path : whole) {
        while (std::mismatch(folder.begin(), folder.end(), path.begin(), path.end()).first != folder.end())
            folder = folder.parent_path();
    }
    Names files;
    for (const fs::path& path : whole) files.push_back(path.lexically_relative(folder).string());
    if (paths.front().is_relative()) folder = folder.lexically_proximate(fs::current_path());
    std::vector<ImageFacts> facts = open_images(folder, files, reading).facts;
    return {folder, reading.contents.files, std::move(facts)};
}

/// In labels/ where the image is in images/, or else beside it. Empty where there is none.
fs::path label_file_of(const fs::path& image) {
    const fs::path beside = fs::path(image).replace_extension(".txt");
    for (const fs::path& path : {beside, absolute(beside).lexically_normal()}) {
        for (fs::path above = path.parent_path(); above.has_filename(); above = above.parent_path()) {
            if (folded(above.filename().string()) != "images") continue;
            const fs::path rest = path.lexically_relative(above);
            return first_existing(
                {above.parent_path() / "labels" / rest, above.parent_path() / "Labels" / rest, beside});
        }
    }
    return first_existing({beside});
}

void add_box(BoxLabels& labels, const Box& box, const std::function<std::string()>& place) {
    labels.boxes.back().push_back(box);
    if (box.label <= labels.highest_class) return;
    labels.highest_class = box.label;
    labels.place_of_highest = place();
}

BoxLabels with_yolo_labels(ImageFileSet images, Names classes, Reading& reading) {
    BoxLabels labels{std::move(images), {}, std::move(classes)};
    if (!reading.wants_labels()) return labels;
    Names bare;
    for (int64_t image = 0; image < std::ssize(labels.images.files); ++image) {
        labels.boxes.emplace_back();
        const fs::path file = label_file_of(labels.images.path(image));
        if (file.empty()) {
            bare.push_back(labels.images.files[image]);
            continue;
        }
        for (const auto& [box, line] : parsed(file, reading, parse_yolo_labels))
            add_box(labels, box, [&] { return fmt::format("{}: line {}", file.string(), line); });
    }
    if (bare.size() == labels.boxes.size()) {
        throw bad_input(
            "{} has no labels, nor has any other image; put a .txt file for each in labels/ beside images/, "
            "or name a data.yaml or COCO's JSON",
            labels.images.path(0).string());
    }
    if (!bare.empty()) reading.warn("images with no .txt file are taken to show no object: {}", listed(bare));
    return labels;
}

/// Such files are moved about without being edited, and Roboflow's start with a "../" that is not meant.
fs::path find_part(const fs::path& home, const fs::path& root, const fs::path& entry) {
    const fs::path bare = entry.string().starts_with("../") ? entry.lexically_relative("..") : entry;
    const fs::path found = first_existing(
        {home / root / entry, home / entry, home / bare, root / entry, home / root.filename() / entry});
    if (!found.empty()) return found;
    throw bad_input("there is no {}; correct its 'path', 'train' or 'val'",
                    (home / root / entry).lexically_normal().string());
}

BoxLabels open_yolo_config(const fs::path& path, bool is_named, Reading& reading) {
    YoloConfig config = parsed(path, reading, YoloConfig::parse, is_named);
    const std::string part = reading.use == DataUse::Training                                 ? "train"
                             : config.parts.contains("val") || !config.parts.contains("test") ? "val"
                                                                                              : "test";
    if (!config.parts.contains(part))
        throw bad_input("it has no '{}'; add that, with the folder of its images", part);
    reading.note("the images of '{}' are read", part);
    std::vector<fs::path> images;
    for (const std::string& entry : config.parts.at(part)) {
        const fs::path place = find_part(path.parent_path(), portable(config.root), portable(entry));
        if (is_folder(place)) {
            for (const std::string& file : files_within(place)) images.push_back(place / file);
            continue;
        }
        for (const std::string& line : parsed(place, reading, lines_of))
            images.push_back(is_there(place.parent_path() / portable(line))
                                 ? place.parent_path() / portable(line)
                                 : portable(line));
    }
    return with_yolo_labels(open_listed(images, reading), std::move(config.classes), reading);
}

/// COCO's own annotations/instances_val2017.json has its images in val2017/.
fs::path find_coco_images(const fs::path& path, const fs::path& first) {
    const fs::path home = path.parent_path();
    const std::string stem = path.stem().string();
    const std::string part = stem.substr(stem.rfind('_') + 1);
    for (const fs::path& base : {home, home / ".."}) {
        for (const fs::path& folder :
             {base / part, base / "images" / part, base / "images", base / "data", base}) {
            if (is_there(folder / first)) return folder;
        }
    }
    throw bad_input("its image {} is neither beside it nor in images/ or {}/; put the images there",
                    shown(first.string()), part);
}

void add_coco_boxes(const CocoFile::Entry& entry, ImageSize actual, BoxLabels& labels) {
    const ImageSize size = entry.size.height > 0 && entry.size.width > 0 ? entry.size : actual;
    if (!are_in_proportion(size, actual)) {
        throw bad_input("it says that {} is {}x{}, but upright that is {}x{}; label the image as it is shown",
                        entry.file, size.height, size.width, actual.height, actual.width);
    }
    const Box frame{.right = static_cast<double>(size.width), .bottom = static_cast<double>(size.height)};
    labels.boxes.emplace_back();
    for (const auto& [box, name] : entry.boxes) {
        const auto place = [&] { return fmt::format("{}, of {}", name, entry.file); };
        try {
            add_box(labels, within_image(box.relative_to(frame)), place);
        } catch (const Error& error) {
            throw error.within(place());
        }
    }
}

BoxLabels open_coco(const fs::path& path, bool is_named, Reading& reading) {
    CocoFile coco = parsed(path, reading, CocoFile::parse, is_named);
    if (coco.images.empty()) throw bad_input("it lists no images; add some");
    constexpr int64_t bytes_per_letter = 8;
    reading.contents.loading_bytes += bytes_per_letter * std::ssize(MappedFile(path).bytes());
    const fs::path folder = find_coco_images(path, portable(coco.images.front().file));
    Names files;
    for (const CocoFile::Entry& entry : coco.images) files.push_back(portable(entry.file).string());
    std::vector<ImageFacts> facts = open_images(folder, files, reading).facts;
    BoxLabels labels{{folder, reading.contents.files, std::move(facts)}, {}, std::move(coco.classes)};
    for (size_t entry = 0; entry < files.size() && reading.wants_labels(); ++entry) {
        const size_t kept = labels.boxes.size();
        if (kept < labels.images.files.size() && files[entry] == labels.images.files[kept])
            add_coco_boxes(coco.images[entry], labels.images.facts[kept].size, labels);
    }
    return labels;
}

/// The folder's data.yaml, or else its one file of such a kind. Empty where it has none, or several.
fs::path description_in(const fs::path& folder, std::initializer_list<std::string_view> extensions) {
    Names files = entries_of(folder);
    std::erase_if(files, [&](const std::string& file) { return !has_extension(file, extensions); });
    if (std::ranges::count(files, "data.yaml") > 0) return folder / "data.yaml";
    return files.size() == 1 ? folder / files.front() : fs::path();
}

BoxLabels open_folder(const fs::path& path, Reading& reading) {
    if (const fs::path config = description_in(path, {".yaml", ".yml"}); !config.empty())
        return open_yolo_config(config, false, reading);
    const fs::path root = part_to_read(path, reading);
    const fs::path coco =
        reading.wants_labels() && !is_folder(root / "labels") ? description_in(root, {".json"}) : fs::path();
    if (!coco.empty()) return open_coco(coco, false, reading);
    const fs::path images = folder_named(root, std::array<std::string_view, 1>{"images"});
    const fs::path names =
        first_existing({path / "classes.txt", root / "classes.txt", root / "labels/classes.txt"});
    return with_yolo_labels(open_image_set(images.empty() ? root : part_to_read(images, reading), reading),
                            names.empty() ? Names() : parsed(names, reading, lines_of), reading);
}

}  // namespace

BoxLabels open_box_labels(const fs::path& path, Reading& reading) {
    reading.use_flag("--encoding");
    if (is_folder(path)) return open_folder(path, reading);
    if (has_extension(path, {".yaml", ".yml"})) return open_yolo_config(path, true, reading);
    if (has_extension(path, {".json"})) return open_coco(path, true, reading);
    if (is_image(MappedFile(path).bytes()))
        return with_yolo_labels(open_image_set(path, reading), {}, reading);
    throw bad_input(
        "detect reads images with boxes; name a data.yaml, COCO's JSON, or a folder with images/ and "
        "labels/");
}

}  // namespace ortrain
