#include "apps/ortrain/data_flags.h"

#include <ranges>

#include "base/csv.h"
#include "data/words.h"
#include "flags/flags.h"

namespace ortrain::cli {
namespace {

constexpr std::array<std::string_view, 2> decimal_marks{"point", "comma"};
constexpr std::array<std::string_view, 3> augmentations{"crop", "flip", "none"};

std::vector<std::string> parts_of(const std::string& text, char separator) {
    std::vector<std::string> parts;
    for (const auto part : std::views::split(text, separator)) parts.emplace_back(part.begin(), part.end());
    return parts;
}

Normalization normalization(const std::string& text) {
    if (const std::optional<Normalization> named = Normalization::named(text)) return *named;
    const std::vector<std::string> sides = parts_of(text, ':');
    if (sides.size() != 2 || sides[0].empty() || sides[1].empty()) {
        throw bad_input(
            "'{}' is not imagenet, none, raw, caffe or MEAN:DEVIATION, such as 0.5:0.25 or "
            "0.5,0.4,0.4:0.2,0.2,0.3",
            text);
    }
    Normalization given{{}, {}};
    for (const std::string& part : parts_of(sides[0], ',')) given.mean.push_back(any_number(part));
    for (const std::string& part : parts_of(sides[1], ',')) given.deviation.push_back(positive_number(part));
    return given;
}

ImageSize image_size(const std::string& text) {
    const std::vector<std::string> sides = parts_of(text, 'x');
    if (sides.empty() || sides.size() > 2)
        throw bad_input("'{}' is not a size, such as 224 or 240x320", text);
    return {positive_integer(sides.front()), positive_integer(sides.back())};
}

/// A row of CSV, so that a name in double quotes may hold a comma.
std::vector<std::string> class_list(const std::string& text) {
    CsvReader row(text, {});
    Dictionary names;
    for (const std::string_view name : row.next() ? row.fields() : std::span<const std::string_view>()) {
        if (name.empty() || names.find(name))
            throw bad_input("{} has an empty name, or one twice; name each class once", shown(text));
        names.add(name);
    }
    if (names.size() < 2)
        throw bad_input("{} is not two or more names with commas between, such as cat,dog", shown(text));
    return names.words();
}

}  // namespace

Flag encoding_flag(std::string& target) {
    return single("--encoding", "NAME", "Of text that is not Unicode, such as windows-1252", target,
                  any_text);
}

Flag augment_flag(Augmentation& target) {
    return {Flag::Kind::Repeated, "--augment", "crop,flip",
            "Vary the training pictures in either way, or both", [&target](const std::string& text) {
                for (const std::string& part : parts_of(any_text(text), ',')) {
                    const std::string_view kind = augmentations[choice(part, augmentations)];
                    if (kind == "none") target = {};
                    target.crop |= kind == "crop";
                    target.flip |= kind == "flip";
                }
            }};
}

// clang-format off
void add_format_flags(Command& command, DataOptions& options) {
    command.add_section("Data", {
        single("--classes", "A,B,...", "In the order of the model's outputs. Default: the model's own, or sorted",
               options.classes, class_list),
        encoding_flag(options.encoding),
    });
    command.add_section("Pictures", {
        single("--normalize", "HOW", "imagenet, none (0 to 1), raw (0 to 255), caffe or MEAN:DEVIATION. Default: the model's",
               options.normalization, normalization),
        single("--image-size", "HxW", "Where the model leaves it open", options.image_size, image_size),
        toggle("--skip-bad-images", "Leave out the image files that cannot be read", options.skips_bad_images),
    });
    command.add_section("Tables", {
        repeated("--label-column", "NAME", "Default: label, labels, target, class or y",
                 options.label_columns, any_text),
        repeated("--feature-column", "NAME", "In the model's order. Default: all the others",
                 options.feature_columns, any_text),
        repeated("--ignore-column", "NAME", "Leave it out of the features", options.ignored_columns, any_text),
        repeated("--category-column", "NAME", "One-hot, though it holds numbers",
                 options.category_columns, any_text),
        single("--decimal", "MARK", "point or comma, where the file does not tell",
               options.decimal_mark, one_of<DecimalMark>(decimal_marks)),
        toggle("--no-standardize", "Feed the features as they are", options.raw_features),
    });
    command.add_section("Text", {
        single("--tokenizer", "FILE", "Default: the tokenizer.json beside the model", options.tokenizer, any_text),
        single("--end-token", "TOKEN", "That ends a text. Default: as the model's files say", options.end_token, any_text),
        repeated("--text-column", "NAME", "Twice for a pair. Default: text, or a name like it", options.text_columns, any_text),
        single("--prompt-column", "NAME", "Default: prompt, or a name like it", options.prompt_column, any_text),
        single("--response-column", "NAME", "Default: response, or a name like it", options.response_column, any_text),
        single("--max-length", "TOKENS", "Default: 512, or the model's limit", options.max_length, positive_integer),
    });
}
// clang-format on

}  // namespace ortrain::cli
