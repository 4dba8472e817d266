#include "data/read_records.h"

#include "base/page_window.h"
#include "data/encoders/conversations.h"
#include "data/encoders/features.h"
#include "data/encoders/labelled_texts.h"
#include "data/encoders/language_texts.h"
#include "data/encoders/number_fields.h"
#include "data/encoders/table_labels.h"
#include "data/encoders/text_columns.h"
#include "data/encoders/text_encoder.h"
#include "data/encoders/tokenizer_files.h"
#include "data/flat_records.h"
#include "data/sources/conll_records.h"
#include "data/sources/csv_records.h"
#include "data/sources/image_folder.h"
#include "data/sources/json_records.h"
#include "data/sources/parquet_records.h"
#include "data/sources/text_lines.h"
#include "data/sources/word_rows.h"
#include "formats/text_file.h"

namespace ortrain {
namespace {

namespace fs = std::filesystem;

using Labels = DataNeeds::Labels;

/// "y" is as often a value.
Names usual_label_columns() { return {label_column_names.begin(), label_column_names.end() - 1}; }

ExpectedColumns expected_columns(const Reading& reading) {
    const DataOptions& options = reading.options;
    const Preprocessing& settled = reading.settled;
    ExpectedColumns expected{.chosen = {options.prompt_column, options.response_column},
                             .usual = usual_label_columns(),
                             .numbered = settled.numbered_columns};
    const auto add = [](Names& names, const auto& more) {
        names.insert(names.end(), more.begin(), more.end());
    };
    for (const Names* more :
         {&options.label_columns, &options.feature_columns, &options.text_columns, &settled.label_columns})
        add(expected.chosen, *more);
    for (const Feature& feature : settled.features) expected.chosen.push_back(feature.column);
    if (const auto& text = settled.text) {
        add(expected.chosen, text->columns);
        add(expected.chosen, Names{text->prompt_column, text->response_column});
    }
    for (const FieldSpec& field : reading.needs.extra) expected.usual.push_back(field.name);
    if (reading.needs.takes_words) add(expected.usual, word_column_names);
    if (takes_text(reading)) {
        add(expected.usual, text_column_names);
        add(expected.usual, prompt_column_names);
        add(expected.usual, response_column_names);
        add(expected.usual, Names{"instruction", "chosen", "anchor", "sentence1"});
    }
    return expected;
}

/// Whether the labels that are wanted need columns. Optional ones do only if the file seems to have them.
bool has_label_columns(std::string_view text, const Reading& reading) {
    if (!reading.wants_labels() || reading.needs.labels == Labels::NextTokens) return false;
    return !reading.needs.labels_are_optional || !reading.options.label_columns.empty() ||
           has_column_among(text, reading.settled.label_columns) ||
           has_column_among(text, usual_label_columns());
}

bool is_plain_text(const fs::path& path, std::string_view text, const Reading& reading) {
    const DataOptions& options = reading.options;
    const bool columns =
        !options.text_columns.empty() || !options.prompt_column.empty() || !options.response_column.empty();
    return takes_text(reading) && !columns && !has_extension(path, {".csv", ".tsv"}) &&
           !has_label_columns(text, reading);
}

/// Tags have no other place in plain text, but what is only predicted on may have a sentence on each line.
bool is_conll(const fs::path& path, std::string_view text, const Reading& reading) {
    const bool is_named_so = has_extension(path, {".conll", ".conllu", ".iob", ".iob2", ".bio"});
    const bool has_other_task = reading.needs.labels == Labels::Classes || reading.needs.encode;
    if (is_named_so && !reading.needs.takes_words && has_other_task)
        throw bad_input("it is CoNLL, with a tag for each word; add --task tag");
    if (is_named_so || !reading.needs.takes_words) return reading.needs.takes_words;
    const auto starts_with = [&](const Names& names) {
        return has_column_among(text.substr(0, text.find('\n')), names);
    };
    const bool has_header =
        has_extension(path, {".tsv"}) &&
        (starts_with({"tokens", "words", "text"}) ||
         (starts_with({"token", "word"}) && starts_with({tag_column_names.begin(), tag_column_names.end()})));
    if (has_header || has_extension(path, {".csv"})) return false;
    return reading.wants_labels() || ConllRecords::fits(text);
}

void encode_for_task(const Records& records, Reading& reading) {
    // Only the task knows what it makes of these.
    reading.use_flags<LabelOptions>();
    reading.use_flag("--ignore-column");
    reading.needs.encode(records, reading);
    if (std::vector<int64_t>& lines = reading.contents.lines; lines.empty()) {
        records.scan([&](const Records::Row& row) {
            if (!reading.left_out.contains(row.number)) lines.push_back(row.line);
        });
    }
}

bool predicts_chats(const Reading& reading) {
    const std::optional<TextState>& text = reading.settled.text;
    return !reading.wants_labels() && reading.options.text_columns.empty() && text &&
           (text->chat || !text->chat_pattern.empty());
}

void encode_records(const Records& records, Reading& reading) {
    if (reading.needs.encode) {
        encode_for_task(records, reading);
    } else if (!takes_text(reading)) {
        encode_features(FlatRecords(records), reading);
    } else if (reading.needs.labels == Labels::NextTokens) {
        encode_language_texts(records, reading);
    } else if (const auto layout =
                   predicts_chats(reading) ? find_chat_layout(records, reading) : std::nullopt) {
        encode_conversations(records, *layout, reading);
    } else {
        encode_labelled_texts(FlatRecords(records), reading);
    }
    if (!reading.needs.extra.empty()) encode_extra_fields(FlatRecords(records), reading);
}

void encode_plain_text(std::string_view text, Reading& reading) {
    if (reading.needs.labels == Labels::NextTokens && !reading.needs.encode)
        return encode_document(text, reading);
    reading.lack_labels();
    if (reading.needs.takes_words)
        reading.note(
            "each line is taken for a sentence; a file with a word on each line needs the ending .conll");
    const TextLines lines(text);
    reading.needs.encode ? encode_for_task(lines, reading) : TextEncoder(reading).encode(lines, 0);
}

void check_tokenizer(const Reading& reading) {
    const bool takes_ids = reading.needs.labels == Labels::NextTokens ||
                           std::ranges::count(reading.needs.inputs, "input_ids", &FieldSpec::name) > 0;
    if (takes_ids && !takes_text(reading)) throw missing_tokenizer();
}

}  // namespace

void read_parquet(std::span<const fs::path> files, Reading& reading) {
    check_tokenizer(reading);
    encode_records(*open_parquet(files, reading), reading);
}

void read_records(const fs::path& path, const MappedFile& file, Reading& reading) {
    const TextFile decoded(file, reading.options.encoding);
    reading.use_flags<SourceOptions>();
    reading.contents.loading_bytes += decoded.peak_bytes();
    const std::string_view text = decoded.text();
    if (trimmed(text).empty()) throw bad_input("it is empty; add the examples");
    check_tokenizer(reading);

    if (is_json_records(text) || has_extension(path, {".json", ".jsonl", ".ndjson"})) {
        encode_records(*open_json_records(text, reading), reading);
    } else if (is_conll(path, text, reading)) {
        encode_records(ConllRecords(text), reading);
    } else if (is_plain_text(path, text, reading)) {
        encode_plain_text(text, reading);
    } else {
        encode_records(*open_csv(text, expected_columns(reading), reading), reading);
    }
}

Names peek_columns(const fs::path& path, const DataOptions& options) {
    try {
        Reading reading{DataUse::HeldOut, options};
        if (const auto files = parquet_files(path, DataUse::Training); !files.empty())
            return open_parquet(files, reading)->names();
        if (is_folder(path)) return peek_folders(path);
        if (std::error_code ignored; !is_regular_file(path, ignored)) return {};
        const MappedFile file(path);
        const TextFile decoded(file, options.encoding);
        const std::string_view text = decoded.text();
        if (has_extension(path, {".csv", ".tsv"}))
            return open_csv(text, expected_columns(reading), reading)->names();
        if (!is_json_records(text)) return {};
        const std::string_view line = trimmed(text.substr(0, find_through_window(text, '\n')));
        return open_json_records(line.starts_with('{') && line.ends_with('}') ? line : text, reading)
            ->names();
    } catch (const Error&) {
        return {};
    }
}

bool has_extension(fs::path path, std::initializer_list<std::string_view> extensions) {
    if (path.extension() == ".gz") path.replace_extension();
    return std::ranges::count(extensions, folded(path.extension().string())) > 0;
}

}  // namespace ortrain
