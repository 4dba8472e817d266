#include "data/encoders/folder_labels.h"

#include "data/encoders/classes.h"
#include "data/sources/image_folder.h"
#include "data/words.h"

namespace ortrain {
namespace {

namespace fs = std::filesystem;

/// As in photos/train/cat/1.png, where the classes lie deeper: every folder holds only folders, of the same
/// names.
bool is_above_classes(const fs::path& folder, const Names& classes, const Names& files) {
    const auto is_deep = [](const std::string& file) { return std::ranges::count(file, '/') > 1; };
    if (!std::ranges::all_of(files, is_deep)) return false;
    const Names first = entries_of(folder / classes[0]);
    return std::all_of(classes.begin() + 1, classes.end(),
                       [&](const std::string& name) { return entries_of(folder / name) == first; });
}

}  // namespace

void encode_folder_labels(const fs::path& folder, Reading& reading) {
    const Names& files = reading.contents.files;
    Dictionary classes;
    Tensor labels(DType::I64, {std::ssize(files)});
    std::ranges::transform(files, labels.elements<int64_t>().begin(), [&](const std::string& file) {
        return classes.add(std::string_view(file).substr(0, file.find('/')));
    });
    Names empty = entries_of(folder);
    std::erase_if(empty,
                  [&](const std::string& name) { return classes.find(name) || !is_folder(folder / name); });
    if (!empty.empty()) reading.warn("folders with no examples are not classes: {}", listed(empty));

    const bool doubtful = is_above_classes(folder, classes.words(), files);
    const std::string doubt = fmt::format("if the classes are the folders within {}, name that one",
                                          (folder / classes.words().back()).string());
    if (doubtful) reading.warn("{}", doubt);
    try {
        const std::vector<int64_t> numbers =
            number_classes(classes.words(), [&](size_t at) { return classes.words()[at] + '/'; }, reading);
        for (int64_t& label : labels.elements<int64_t>()) label = numbers[label];
    } catch (const Error& error) {
        throw doubtful ? Error(error.fault(), fmt::format("{}. But {}", error.what(), doubt)) : error;
    }
    reading.contents.arrays["labels"] = labels;
}

}  // namespace ortrain
