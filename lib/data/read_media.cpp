#include "data/read_media.h"

#include "data/encoders/folder_labels.h"
#include "data/encoders/image_files.h"
#include "data/encoders/sound_files.h"
#include "data/encoders/table_labels.h"
#include "data/encoders/tokenizer_files.h"
#include "data/flat_records.h"
#include "data/normal_form.h"
#include "data/read_records.h"
#include "data/sources/image_folder.h"
#include "formats/hash.h"
#include "formats/image_formats.h"
#include "formats/sound.h"

namespace ortrain {
namespace {

namespace fs = std::filesystem;

constexpr std::array<std::string_view, 2> file_column_names{"file_name", "filename"};

bool is_file(const fs::path& path) {
    std::error_code ignored;
    return fs::is_regular_file(path, ignored);
}

bool is_metadata(const fs::path& path) {
    return folded(path.stem().string()) == "metadata" &&
           has_extension(path, {".csv", ".tsv", ".jsonl", ".parquet"}) && is_file(path);
}

/// One whose columns cannot be told is taken for such a list, so that reading it says why.
bool lists_files(const fs::path& table, const Reading& reading) {
    const Names columns = peek_columns(table, reading.options);
    return columns.empty() || std::ranges::any_of(columns, [](const std::string& name) {
               return std::ranges::count(file_column_names, folded(name)) > 0;
           });
}

/// Whether the model is known to read a table's own cells, whatever files those name.
bool reads_cells(const Reading& reading) {
    const DataOptions& options = reading.options;
    return !reading.needs.transcribes &&
           (reading.needs.encode || takes_text(reading) || !reading.settled.features.empty() ||
            !options.FeatureOptions::given_flags().empty());
}

/// Some of a source's rows.
class KeptRecords : public Records {
public:
    KeptRecords(const Records& source, const RowSet& left_out)
        : Records(source.traits()), source_(source), left_out_(left_out) {
        for (const std::string& name : source.names()) add_column(name);
    }

private:
    void read_rows(const Sink& sink) const override {
        source_.scan([&](const Row& row) {
            if (!left_out_.contains(row.number)) sink(row.line, row.cells);
        });
    }

    const Records& source_;
    const RowSet& left_out_;
};

/// Files that no table lists, as if one did.
class FileRecords : public Records {
public:
    explicit FileRecords(Names files) : Records({}), files_(std::move(files)) {
        add_column(std::string(file_column_names.front()));
    }

private:
    void read_rows(const Sink& sink) const override {
        int64_t line = 0;
        for (const std::string& file : files_) sink(++line, std::array{Cell{Kind::Text, file}});
    }

    Names files_;
};

/// Windows writes backslashes, and macOS keeps accents apart from their letters. Empty where there is no such
/// file.
std::string spelling_on_disk(const fs::path& folder, std::string file) {
    if (is_file(folder / file)) return file;
    std::ranges::replace(file, '\\', '/');
    for (const std::string& other :
         {file, in_normal_form(file, text::NormalForm::NFC), in_normal_form(file, text::NormalForm::NFD)}) {
        if (is_file(folder / other)) return other;
    }
    return {};
}

void list_files(const Records& records, const fs::path& folder, Contents& contents) {
    const std::optional<size_t> column = records.find_any(file_column_names);
    if (!column)
        throw bad_input("no column is named 'file_name', only {}; list the files under that name",
                        listed(records.names()));
    records.scan([&](const Records::Row& row) {
        std::string file = spelling_on_disk(folder, std::string(records.word(row, *column)));
        if (file.empty()) {
            throw bad_input(
                "line {}: there is no file {}; give its path from the table's folder, or drop the row",
                row.line, shown(records.word(row, *column)));
        }
        contents.files.push_back(std::move(file));
        contents.lines.push_back(row.line);
    });
}

/// Returns the rows that --skip-bad-images leaves out.
RowSet encode_listed_images(const fs::path& folder, Reading& reading) {
    Contents& contents = reading.contents;
    const Names files = std::exchange(contents.files, {});
    const std::vector<int64_t> lines = std::exchange(contents.lines, {});
    std::vector<ImageFacts> facts;
    RowSet skipped;
    std::vector<ImageFinding> findings = examine_images(folder, files, reading);
    for (int64_t row = 0; row < std::ssize(files); ++row) {
        const ImageFinding& finding = findings[row];
        if (finding.facts) {
            facts.push_back(*finding.facts);
            contents.files.push_back(files[row]);
            contents.lines.push_back(lines[row]);
            contents.lazy_hash = hash_of(files[row], contents.lazy_hash + finding.file_bytes);
            continue;
        }
        const std::string what =
            fmt::format("line {}: {} cannot be read ({})", lines[row], files[row],
                        finding.fault.empty() ? "it is no image or sound" : finding.fault);
        if (!reading.options.skips_bad_images || (facts.empty() && row + 1 == std::ssize(files)))
            throw bad_input("{}; save it again as JPEG or PNG, or add --skip-bad-images to leave it out",
                            what);
        reading.warn("{}, so it is skipped", what);
        skipped.add(row);
    }
    encode_image_files(folder, facts, reading);
    return skipped;
}

void encode_labels(const Records& records, Reading& reading) {
    const Records::Columns columns = choose_label_columns(records, reading);
    const ColumnStatistics statistics(records, label_marks(columns, reading), reading.options.decimal_mark);
    TableLabels labels(records, columns, statistics, reading);
    records.scan([&](const Records::Row& row) { labels.add(row); });
    labels.finish();
}

/// Returns the folder that they are in.
fs::path list_sounds(const fs::path& path, Reading& reading) {
    Names& files = reading.contents.files;
    files = is_folder(path) ? files_within(path) : Names{path.filename().string()};
    std::erase_if(files, std::not_fn(has_sound_extension));
    const auto is_loose = [](const std::string& file) { return file.find('/') == std::string::npos; };
    const int64_t loose = std::ranges::count_if(files, is_loose);
    if (loose == std::ssize(files)) reading.lack_labels();
    if (reading.wants_labels() && loose == std::ssize(files)) {
        throw bad_input(
            "its sounds have no labels; put those of each class in a folder, or list them under 'file_name' "
            "in a metadata.csv");
    }
    if (reading.wants_labels() && loose > 0) {
        reading.warn("{} outside the folders of the classes will be skipped", counted(loose, "sound"));
        std::erase_if(files, is_loose);
    }
    return is_folder(path) ? path : path.parent_path();
}

}  // namespace

fs::path find_metadata(const fs::path& path, const Reading& reading) {
    if (reads_cells(reading)) return {};
    if (!is_folder(path)) {
        const bool is_table = !has_sound_extension(path) && !has_image_extension(path);
        const bool wants_files =
            reading.needs.transcribes || reading.settled.sound || reading.options.sample_rate;
        return is_table && (wants_files || (is_metadata(path) && lists_files(path, reading))) ? path
                                                                                              : fs::path();
    }
    const Names entries = entries_of(path);
    const auto table =
        std::ranges::find_if(entries, [&](const std::string& name) { return is_metadata(path / name); });
    if (table == entries.end()) return {};
    const bool has_folders =
        std::ranges::any_of(entries, [&](const std::string& name) { return is_folder(path / name); });
    // Beside the folders of classes, a table that lists no files is about something else.
    return reading.needs.transcribes || !has_folders || lists_files(path / *table, reading) ? path / *table
                                                                                            : fs::path();
}

void expect_listed_files(const fs::path& table, Reading& reading) {
    reading.needs.encode = [folder = table.parent_path(), encode = reading.needs.encode](
                               const Records& records, Reading& job) {
        list_files(records, folder, job.contents);
        RowSet skipped;
        if (has_sound_extension(job.contents.files.front())) {
            encode_sound_files(folder, job);
        } else {
            skipped = encode_listed_images(folder, job);
        }
        const KeptRecords kept(records, skipped);
        encode ? encode(kept, job) : encode_labels(FlatRecords(kept), job);
        job.left_out = skipped;
    };
}

bool holds_sounds(const fs::path& path, const Reading& reading) {
    if (!is_folder(path)) return has_sound_extension(path);
    const Names files = files_within(path);
    if (std::ranges::none_of(files, has_sound_extension)) return false;
    return reading.options.sample_rate || reading.settled.sound ||
           std::ranges::none_of(files, has_image_extension) || SoundTransform::published(reading.needs.files);
}

void read_unlisted_files(const fs::path& path, Reading& reading) {
    if (reading.needs.transcribes && reading.wants_labels())
        throw bad_input("it has no transcripts; add a metadata.csv with the columns 'file_name' and 'text'");
    fs::path folder;
    if (holds_sounds(path, reading)) {
        folder = list_sounds(path, reading);
        encode_sound_files(folder, reading);
    } else {
        const ImageFolder images = open_image_folder(path, reading);
        folder = images.path;
        encode_image_files(folder, images.facts, reading);
    }
    if (reading.needs.transcribes) reading.needs.encode(FileRecords(reading.contents.files), reading);
    if (reading.wants_labels()) encode_folder_labels(folder, reading);
}

}  // namespace ortrain
