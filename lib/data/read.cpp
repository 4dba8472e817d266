#include "data/dataset.h"
#include "data/encoders/array_axes.h"
#include "data/encoders/array_labels.h"
#include "data/encoders/classes.h"
#include "data/encoders/tokenizer_files.h"
#include "data/read_media.h"
#include "data/read_records.h"
#include "data/sources/array_files.h"
#include "data/sources/image_folder.h"
#include "data/sources/parquet_records.h"
#include "formats/hash.h"
#include "formats/sound.h"

namespace ortrain {
namespace {

namespace fs = std::filesystem;

using Labels = DataNeeds::Labels;

/// Such a folder may have a stray table in it.
bool is_folder_of_images(const fs::path& path, const Reading& reading) {
    const auto has_pixels = [](const FieldSpec& input) { return input.shape.size() >= 3; };
    return is_folder(path) && std::ranges::any_of(reading.needs.inputs, has_pixels);
}

void read_files(const fs::path& path, Reading& reading) {
    const auto shards =
        is_folder_of_images(path, reading) ? std::vector<fs::path>() : parquet_files(path, reading.use);
    if (!shards.empty()) {
        if (is_folder(path)) {
            reading.note(
                "{} is read{}", shards.front().filename().string(),
                shards.size() > 1 ? ", and the shards up to " + shards.back().filename().string() : "");
        }
        return read_parquet(shards, reading);
    }
    if (!is_folder(path)) {
        const MappedFile file(path);
        if (!is_image(file.bytes()) && !has_sound_extension(path)) return read_records(path, file, reading);
    } else if (!reading.needs.transcribes &&
               (takes_text(reading) || reading.needs.labels == Labels::NextTokens)) {
        throw bad_input(
            "it is a folder with no .parquet files, and other text is read from one file; name a CSV, JSON "
            "Lines or text file, or save the data set with to_parquet");
    }
    read_unlisted_files(path, reading);
}

/// A table that lists the files may lie above the folders train, val and test, or in each.
void read_files_or_list(const fs::path& path, Reading& reading) {
    if (reading.needs.read) return reading.needs.read(path, reading);
    fs::path table = find_metadata(path, reading);
    const fs::path part = table.empty() && is_folder(path) ? part_to_read(path, reading) : path;
    if (part != path) table = find_metadata(part, reading);
    if (table.empty() && reading.needs.transcribes && !parquet_files(part, reading.use).empty())
        throw bad_input(
            "sounds and images are not read from within Parquet; save them as files, and list those in a "
            "metadata.csv");
    if (table.empty()) return read_files(part, reading);
    expect_listed_files(table, reading);
    try {
        read_files(table, reading);
    } catch (const Error& error) {
        throw table == path ? error : error.within(table.lexically_relative(path).string());
    }
}

bool holds_bytes(const Contents& contents) {
    return std::ranges::any_of(contents.arrays,
                               [](const auto& entry) { return entry.second.dtype() == DType::U8; });
}

/// A flag that does nothing is most likely a mistake.
void warn_of_idle_flags(Reading& reading) {
    if (reading.use != DataUse::Training) return;
    for (const std::string& flag : reading.idle_flags)
        reading.warn("{} does nothing for data of this kind", flag);
}

/// Arrays are fed as they are. A model that was trained on scaled numbers would misread raw ones.
void refuse_unscaled_arrays(const Reading& reading) {
    const Preprocessing& settled = reading.settled;
    if (!reading.options.raw_features && !reading.options.as_version_1 &&
        std::ranges::any_of(settled.series ? settled.series->features : settled.features,
                            &Feature::is_scaled)) {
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
    put_examples_first(reading);
    settle_binary_arrays(reading);
    if (holds_bytes(contents)) reading.use_flag("--normalize");
    warn_of_idle_flags(reading);
    contents.lazy_hash = hash_of(std::string_view());
    name_classes(reading);
    if (reading.settled.classes != classes) contents.preprocessing = reading.settled.to_json();
}

void take_files(const fs::path& path, Reading& reading) {
    const Preprocessing& settled = reading.settled;
    Contents& contents = reading.contents;
    read_files_or_list(path, reading);
    warn_of_idle_flags(reading);
    contents.lazy_hash = hash_of(settled.fingerprinted(), contents.lazy_hash);
    name_classes(reading);
    contents.preprocessing = settled.to_json();
}

}  // namespace

Dataset read_dataset(const fs::path& path, DataUse use, const DataOptions& options, const DataNeeds& needs) {
    if (has_extension(path, {".xlsx", ".xls", ".ods", ".arrow"}))
        throw bad_input("{} is in no format that ortrain reads; save the table as CSV, JSON Lines or Parquet",
                        path.string());
    if (has_extension(path, {".tar", ".tgz", ".7z", ".rar", ".xz", ".bz2", ".zst"}))
        throw bad_input("{} is an archive; unpack it, and name what it holds", path.string());

    Reading reading{use, options, needs, Preprocessing::parse(options.preprocessing)};
    std::optional<Contents> arrays = has_sound_extension(path) ? std::nullopt : read_array_files(path, use);
    const std::string source = arrays ? arrays->source : path.string();
    try {
        arrays ? take_arrays(std::move(*arrays), reading) : take_files(path, reading);
    } catch (const Error& error) {
        throw error.within(source);
    }
    Contents& contents = reading.contents;
    contents.source = source;
    for (const FieldSpec& field : needs.extra) contents.extra.push_back(field.name);
    contents.class_names = reading.settled.classes;
    for (std::string& note : contents.notes) note.insert(0, source + ": ");
    for (std::string& warning : contents.warnings) warning.insert(0, source + ": ");
    return Dataset(std::move(contents));
}

}  // namespace ortrain
