#include "data/array_files.h"
#include "data/array_labels.h"
#include "data/classes.h"
#include "data/dataset.h"
#include "data/features.h"
#include "data/hash.h"
#include "data/picture.h"
#include "data/picture_folder.h"
#include "data/table_labels.h"
#include "data/text_file.h"
#include "data/texts.h"
#include "data/tokenizer_files.h"
#include "data/words.h"

namespace ortrain {
namespace {

namespace fs = std::filesystem;

using Names = std::vector<std::string>;
using Labels = DataNeeds::Labels;

bool has_extension(fs::path path, std::initializer_list<std::string_view> extensions) {
    if (path.extension() == ".gz") path.replace_extension();
    return std::ranges::count(extensions, folded(path.extension().string())) > 0;
}

ExpectedColumns expected_columns(const Reading& reading) {
    const DataOptions& options = reading.options;
    const Preprocessing& settled = reading.settled;
    ExpectedColumns expected{.chosen = {options.prompt_column, options.response_column}};
    const auto add = [](Names& names, const auto& more) {
        names.insert(names.end(), more.begin(), more.end());
    };
    for (const Names* more :
         {&options.label_columns, &options.feature_columns, &options.text_columns, &settled.label_columns})
        add(expected.chosen, *more);
    for (const Preprocessing::Feature& feature : settled.features) expected.chosen.push_back(feature.column);
    if (const auto& text = settled.text) {
        add(expected.chosen, text->columns);
        add(expected.chosen, Names{text->prompt_column, text->response_column});
    }
    add(expected.usual, std::span(label_column_names).first(4));  // "y" is as often a value
    if (takes_text(reading)) {
        add(expected.usual, text_column_names);
        add(expected.usual, prompt_column_names);
        add(expected.usual, response_column_names);
    }
    return expected;
}

bool is_plain_text(const fs::path& path, const Reading& reading) {
    const DataOptions& options = reading.options;
    const bool columns =
        !options.text_columns.empty() || !options.prompt_column.empty() || !options.response_column.empty();
    const bool labelled = reading.wants_labels() && reading.needs.labels != Labels::NextTokens;
    return !columns && !labelled && !has_extension(path, {".csv", ".tsv", ".json", ".jsonl", ".ndjson"});
}

void read_text_file(const fs::path& path, const MappedFile& mapped, Reading& reading) {
    const TextFile file(mapped, reading);
    const std::string_view text = file.text();
    if (trimmed(text).empty()) throw bad_input("it is empty; add the examples");
    const bool tokens = takes_text(reading);
    if (!tokens && (reading.needs.labels == Labels::NextTokens ||
                    std::ranges::count(reading.needs.inputs, "input_ids", &ColumnSpec::name) > 0))
        throw bad_input(
            "the model takes token ids; put its tokenizer.json beside it, or add --tokenizer with that file");

    const bool json = is_json_records(text) || has_extension(path, {".json", ".jsonl", ".ndjson"});
    if (tokens && !json && is_plain_text(path, reading)) return read_plain_text(text, reading);
    const std::unique_ptr<Table> table =
        json ? open_json_records(text, reading) : open_csv(text, expected_columns(reading), reading);
    tokens ? read_texts(*table, reading) : read_features(*table, reading);
}

void read_files(const fs::path& path, Reading& reading) {
    if (std::error_code ignored; !fs::is_directory(path, ignored)) {
        const MappedFile file(path);
        if (!is_picture(file.bytes())) return read_text_file(path, file, reading);
    } else if (takes_text(reading) || reading.needs.labels == Labels::NextTokens) {
        throw bad_input(
            "it is a folder, but text is read from one file; name a CSV, JSON Lines or text file");
    }
    read_pictures(path, reading);
}

bool holds_bytes(const Contents& contents) {
    return std::ranges::any_of(contents.arrays,
                               [](const auto& entry) { return entry.second.dtype() == DType::U8; });
}

/// A flag that does nothing is most likely a mistake.
void warn_of_idle_flags(bool pictures, bool features, bool text, Reading& reading) {
    const DataOptions& options = reading.options;
    const auto check = [&](std::string_view flag, bool given, bool applies) {
        if (given && !applies && reading.use == DataUse::Training)
            reading.warn("{} does nothing for data of this kind", flag);
    };
    check("--normalize", options.normalization.has_value(), pictures || holds_bytes(reading.contents));
    check("--image-size", options.image_size.has_value(), pictures);
    check("--augment", options.augmentation.crop || options.augmentation.flip, pictures);
    check("--label-column", !options.label_columns.empty(),
          (features || text) && !reading.settled.label_columns.empty());
    check("--feature-column", !options.feature_columns.empty(), features);
    check("--ignore-column", !options.ignored_columns.empty(),
          features || !reading.settled.ignored_columns.empty());
    check("--category-column", !options.category_columns.empty(), features);
    check("--text-column", !options.text_columns.empty(), text);
    check("--tokenizer", !options.tokenizer.empty(), text);
    check("--end-token", !options.end_token.empty(), text);
    check("--encoding", !options.encoding.empty(), features || text);
    check("--max-length", options.max_length.has_value(), text);
}

/// Arrays are fed as they are. A model that was trained on scaled numbers would misread raw ones.
void refuse_unscaled_arrays(const Reading& reading) {
    const auto is_scaled = [](const Preprocessing::Feature& feature) {
        return feature.mean != 0 || feature.deviation != 1;
    };
    if (!reading.options.raw_features && !reading.options.as_version_1 &&
        std::ranges::any_of(reading.settled.features, is_scaled)) {
        throw bad_input(
            "the model was trained on a table's standardised columns, and arrays are not; give it a table, "
            "or add --no-standardize if these are standardised already");
    }
}

/// Data that gives no names of classes, or has no labels at all, still has those of --classes or the model.
void name_classes(Reading& reading) {
    const Labels labels = reading.needs.labels;
    if (labels == Labels::NextTokens || (labels == Labels::Numbers && !reading.needs.loss_is_open)) return;
    const std::optional<int64_t> outputs = reading.needs.classes;
    const Names& given = reading.options.classes;
    if (!given.empty() && outputs && std::ssize(given) != std::max<int64_t>(*outputs, 2))
        throw bad_input("--classes has {} names, but the model has {}; give one for each", given.size(),
                        std::max<int64_t>(*outputs, 2));
    reading.settled.classes = known_classes(reading).names;
}

void take_arrays(Contents arrays, Reading& reading) {
    Contents& contents = reading.contents = std::move(arrays);
    const Names classes = reading.settled.classes;
    refuse_unscaled_arrays(reading);
    settle_binary_arrays(reading);
    warn_of_idle_flags(false, false, false, reading);
    contents.lazy_hash = hash_of(std::string_view());
    name_classes(reading);
    if (reading.settled.classes != classes) contents.preprocessing = reading.settled.to_json();
}

void take_files(const fs::path& path, Reading& reading) {
    const Preprocessing& settled = reading.settled;
    Contents& contents = reading.contents;
    read_files(path, reading);
    warn_of_idle_flags(settled.image.has_value(), !settled.features.empty(), settled.text.has_value(),
                       reading);
    contents.lazy_hash = hash_of(settled.fingerprinted(), contents.lazy_hash);
    name_classes(reading);
    contents.preprocessing = settled.to_json();
}

}  // namespace

Dataset read_dataset(const fs::path& path, DataUse use, const DataOptions& options, const DataNeeds& needs) {
    if (has_extension(path, {".xlsx", ".xls", ".ods", ".parquet", ".arrow"}))
        throw bad_input("{} is in no format that ortrain reads; save the table as CSV or JSON Lines",
                        path.string());
    if (has_extension(path, {".tar", ".tgz", ".7z", ".rar", ".xz", ".bz2", ".zst"}))
        throw bad_input("{} is an archive; unpack it, and name what it holds", path.string());

    Reading reading{use, options, needs, Preprocessing::parse(options.preprocessing)};
    std::optional<Contents> arrays = read_array_files(path, use);
    const std::string source = arrays ? arrays->source : path.string();
    try {
        arrays ? take_arrays(std::move(*arrays), reading) : take_files(path, reading);
    } catch (const Error& error) {
        throw error.within(source);
    }
    Contents& contents = reading.contents;
    contents.source = source;
    contents.class_names = reading.settled.classes;
    for (std::string& note : contents.notes) note.insert(0, source + ": ");
    for (std::string& warning : contents.warnings) warning.insert(0, source + ": ");
    return Dataset(std::move(contents));
}

}  // namespace ortrain
