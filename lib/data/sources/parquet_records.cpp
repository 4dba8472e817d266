#include "data/sources/parquet_records.h"

#include <fstream>
#include <nlohmann/json.hpp>

#include "base/files.h"
#include "base/plugin.h"
#include "data/encoders/classes.h"
#include "data/encoders/table_labels.h"
#include "data/numbers.h"
#include "data/sources/parquet_file.h"
#include "data/words.h"

namespace ortrain {
namespace {

namespace fs = std::filesystem;
using Json = nlohmann::json;
using Paths = std::vector<fs::path>;

bool starts_as_parquet(const fs::path& path) {
    std::array<char, 4> start{};
    std::ifstream(path, std::ios::binary).read(start.data(), start.size());
    return std::string_view(start.data(), start.size()) == "PAR1";
}

/// A table named metadata only describes the files beside it.
Paths shards_in(const fs::path& folder) {
    Paths files;
    std::error_code absent;
    for (const fs::directory_entry& entry : fs::directory_iterator(folder, absent)) {
        const std::string name = folded(entry.path().filename().string());
        if (name.ends_with(".parquet") && !name.starts_with('.') && name != "metadata.parquet")
            files.push_back(entry.path());
    }
    std::ranges::sort(files);
    return files;
}

Paths of_split(const Paths& files, std::string_view split) {
    Paths found;
    std::ranges::copy_if(files, back_inserter(found), [&](const fs::path& file) {
        const std::string name = "_" + folded(file.stem().string()) + "_";
        return name.find(fmt::format("_{}_", split)) != std::string::npos;
    });
    return found;
}

/// train_sft and train_gen are two splits, and part-0 and part-1 are one.
std::string split_of(const fs::path& file) {
    const std::string name = file.stem().string();
    return name.substr(0, name.find_first_of("0123456789"));
}

Paths choose_split(const Paths& files, DataUse use) {
    Paths found;
    bool has_splits = false;
    for (const std::string_view split : {"train", "validation", "valid", "val", "dev", "test"}) {
        const Paths named = of_split(files, split);
        has_splits = has_splits || !named.empty();
        if (found.empty() && (split == "train") == (use == DataUse::Training)) found = named;
    }
    if (!has_splits) found = files;
    if (found.empty()) {
        throw bad_input("it has no {} split; name the file to read, such as {}",
                        use == DataUse::Training ? "train" : "validation or test", files.front().string());
    }
    if (split_of(found.front()) != split_of(found.back())) {
        throw bad_input(
            "it holds several data sets, such as {} and {}; name a file, or give one its own folder",
            found.front().filename().string(), found.back().filename().string());
    }
    return found;
}

std::unique_ptr<ParquetFile> open_file(const fs::path& path) {
    const MappedFile file(path);
    if (const auto cause = failed_download(file.text())) throw bad_input("{}", *cause);
    return load_plugin<OpenParquetFile>("parquet")(path);
}

/// Hugging Face's datasets stores classes as numbers, and their names in the file's metadata.
Names names_of_classes(const ParquetFile& file, const std::string& column) {
    const Json stored = Json::parse(file.metadata("huggingface"), nullptr, false);
    const auto features = Json::json_pointer("/info/features");
    if (!stored.contains(features / column)) return {};
    for (const char* place : {"/names", "/feature/names", "/0/names"}) {
        const Json::json_pointer list = features / column / Json::json_pointer(place);
        if (stored.contains(list) && stored[list].is_array() &&
            std::ranges::all_of(stored[list], [](const Json& name) { return name.is_string(); }))
            return stored[list];
    }
    return {};
}

class ParquetRecords : public Records {
public:
    ParquetRecords(Paths files, const ParquetFile& first)
        : Records({.has_lists = std::ranges::any_of(first.columns(), &ParquetFile::Column::has_items)}),
          files_(std::move(files)),
          columns_(first.columns()) {
        if (std::ssize(columns_) > most_columns)
            throw bad_input("it has over {} columns; drop those that are not needed", most_columns);
        for (const ParquetFile::Column& column : columns_) add_column(column.name);
    }

    /// Makes the numbers of a column read as the names of their classes.
    void name_classes(size_t column, Names names) {
        label_column_ = column;
        classes_ = std::move(names);
    }

private:
    void read_rows(const Sink& sink) const override {
        int64_t line = 0;
        std::vector<Cell> labels;
        for (const fs::path& path : files_) {
            open_shard(path)->read_rows([&](std::span<Cell> cells) {
                if (label_column_) name_labels(cells[*label_column_], labels);
                sink(++line, cells);
            });
        }
    }

    std::unique_ptr<ParquetFile> open_shard(const fs::path& path) const {
        try {
            std::unique_ptr<ParquetFile> file = open_file(path);
            if (file->columns() == columns_) return file;
            throw bad_input("its columns are not those of {}; move it away", files_[0].filename().string());
        } catch (const Error& error) {
            throw error.within(path.filename().string());
        }
    }

    void name_labels(Cell& cell, std::vector<Cell>& items) const {
        if (!cell.has_items()) return name_label(cell);
        items.assign(cell.items().begin(), cell.items().end());
        for (Cell& item : items) name_label(item);
        cell.first_item = items.data();
    }

    /// An example of a test set has -1 for no label.
    void name_label(Cell& cell) const {
        const std::optional<int64_t> number = read_whole_number(cell.text);
        if (cell.kind != Kind::Number || !number || *number >= std::ssize(classes_)) return;
        cell = *number < 0 ? Cell() : Cell{Kind::Text, classes_[*number]};
    }

    Paths files_;
    std::vector<ParquetFile::Column> columns_;
    std::optional<size_t> label_column_;
    Names classes_;
};

std::optional<size_t> label_column(const Records& records, const Reading& reading) {
    for (const Names* chosen : {&reading.options.label_columns, &reading.settled.label_columns}) {
        if (chosen->size() > 1) return std::nullopt;
        if (const auto column = chosen->empty() ? std::nullopt : records.find(chosen->front())) return column;
    }
    constexpr std::array<std::string_view, 4> tags{"ner_tags", "tags", "labels", "pos_tags"};
    return reading.needs.takes_words ? records.find_any(tags) : records.find_any(label_column_names);
}

/// Labels go by the file's names, since the model may number them otherwise. A model with no names of its
/// own takes the file's, in the file's order.
void adopt_classes(const ParquetFile& file, ParquetRecords& records, Reading& reading) {
    using Labels = DataNeeds::Labels;
    const DataNeeds& needs = reading.needs;
    if (needs.labels != Labels::Classes && needs.labels != Labels::Binary && !needs.loss_is_open) return;
    const std::optional<size_t> column = label_column(records, reading);
    Names names = column ? names_of_classes(file, records.names()[*column]) : Names();
    if (names.empty()) return;

    const Names known = known_classes(reading).names;
    const ClassIndex index(known);
    const bool are_known =
        std::ranges::all_of(names, [&](const auto& name) { return index.find(name).has_value(); });
    // Whoever gave or settled other names meant them for the numbers.
    if (!are_known && (!reading.options.classes.empty() || !reading.settled.classes.empty())) return;
    if (known.empty()) reading.needs.class_names = {names, "the file"};
    records.name_classes(*column, std::move(names));
}

}  // namespace

Paths parquet_files(const fs::path& path, DataUse use) {
    std::error_code ignored;
    if (is_regular_file(path, ignored))
        return folded(path.extension().string()) == ".parquet" || starts_as_parquet(path) ? Paths{path}
                                                                                          : Paths();
    for (const fs::path& folder : {path, path / "data"}) {
        if (const Paths files = shards_in(folder); !files.empty()) return choose_split(files, use);
    }
    return {};
}

std::unique_ptr<Records> open_parquet(std::span<const fs::path> files, Reading& reading) {
    const std::unique_ptr<ParquetFile> first = open_file(files.front());
    auto records = std::make_unique<ParquetRecords>(Paths(files.begin(), files.end()), *first);
    for (const ParquetFile::Column& column : first->columns()) {
        if (column.has_bytes)
            reading.note("{} holds bytes, which count as empty unless they are text", shown(column.name));
    }
    // Arrow's code, and that of the libraries which it loads, stays in memory.
    constexpr int64_t library_bytes = 48 << 20;
    reading.contents.lazy_bytes += library_bytes;
    reading.contents.loading_bytes += first->peak_bytes();
    adopt_classes(*first, *records, reading);
    return records;
}

}  // namespace ortrain
