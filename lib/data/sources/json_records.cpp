#include "data/sources/json_records.h"

#include "data/sources/json_tape.h"

namespace ortrain {
namespace {

/// Makes cells of a tape, a record at a time.
class TapeReader {
public:
    explicit TapeReader(const JsonTape& tape)
        : tape_(tape), next_(tape.values.begin()), text_(tape.text), cells_(tape.columns.size()) {}

    /// The cells last until the next call.
    std::span<const Cell> read(const JsonTape::Record& record) {
        for (const size_t column : filled_) cells_[column] = {};
        filled_.clear();
        items_.resize(std::max<size_t>(items_.size(), record.items));
        free_ = items_.data();
        for (uint32_t cell = 0; cell < record.cells; ++cell) {
            filled_.push_back(next_->name);
            read_value(cells_[filled_.back()], {});
        }
        return cells_;
    }

private:
    void read_value(Cell& cell, std::string_view name) {
        const JsonTape::Value value = *next_++;
        cell = {.kind = value.kind, .name = name};
        if (!cell.has_items()) {
            cell.text = text_.substr(0, value.size);
            text_.remove_prefix(value.size);
            return;
        }
        const std::span<Cell> items(free_, value.size);
        free_ += items.size();
        cell.first_item = items.data();
        cell.item_count = items.size();
        const bool are_named = cell.kind == Cell::Kind::Record;
        for (Cell& item : items)
            read_value(item, are_named ? tape_.keys.words()[next_->name] : std::string_view());
    }

    const JsonTape& tape_;
    std::deque<JsonTape::Value>::const_iterator next_;
    std::string_view text_;
    std::vector<Cell> cells_;
    Records::Columns filled_;
    std::vector<Cell> items_;
    Cell* free_ = nullptr;  ///< within items_
};

/// Most files fit one tape, and are parsed once. Others are parsed again in each pass.
class JsonRecords : public Records {
public:
    /// The tape has all the names, and the last records.
    JsonRecords(JsonTape tape, std::string_view unless_whole)
        : Records({.has_lists = !tape.list_columns.empty()}), tape_(std::move(tape)), json_(unless_whole) {
        for (const std::string& name : tape_.columns.words()) add_column(name);
    }

private:
    void read_rows(const Sink& sink) const override {
        if (json_.empty()) return read_tape(sink);
        for (JsonParser parser(json_); !parser.is_done();) {
            parser.parse_more(tape_);
            if (tape_.columns.size() != std::ssize(names()))
                throw bad_input("it was rewritten while ortrain was reading it; run the command again");
            read_tape(sink);
        }
    }

    void read_tape(const Sink& sink) const {
        TapeReader reader(tape_);
        for (const JsonTape::Record& record : tape_.records) sink(record.line, reader.read(record));
    }

    mutable JsonTape tape_;
    std::string_view json_;
};

/// With the cells that a reader makes of it, and the text of a record that is longer than a window.
int64_t peak_bytes(const JsonTape& tape) {
    int64_t most_items = 0;
    for (const JsonTape::Record& record : tape.records)
        most_items = std::max<int64_t>(most_items, record.items);
    return tape.bytes() * (tape.records.size() == 1 ? 3 : 1) + most_items * sizeof(Cell);
}

/// As pandas saves a table by default: one object, with a list or an object for each column.
bool is_by_columns(const JsonTape& tape) {
    for (int64_t column = 0; column < tape.columns.size(); ++column) {
        if (!tape.list_columns.contains(column) &&
            tape.columns.words()[column].find('.') == std::string::npos)
            return false;
    }
    return tape.records.size() == 1;
}

}  // namespace

bool is_json_records(std::string_view text) {
    const auto skip = [&](char letter) {
        text.remove_prefix(std::min(text.find_first_not_of(" \t\r\n"), text.size()));
        const bool found = text.starts_with(letter);
        if (found) text.remove_prefix(1);
        return found;
    };
    skip('[');
    return skip('{');
}

std::unique_ptr<Records> open_json_records(std::string_view text, Reading& reading) {
    JsonTape tape;
    int64_t stretches = 0;
    int64_t peak = 0;
    for (JsonParser parser(text); !parser.is_done(); ++stretches) {
        parser.parse_more(tape);
        peak = std::max(peak, peak_bytes(tape));
    }
    // One tagged sentence is all lists too, and so is SQuAD's own file.
    const bool takes_lists =
        reading.needs.takes_words || (reading.needs.encode && tape.keys.find("question"));
    if (stretches == 1 && is_by_columns(tape) && !takes_lists && reading.use == DataUse::Training &&
        reading.needs.labels != DataNeeds::Labels::NextTokens)
        throw bad_input(
            "it is all one record; save a record for each example, as pandas' orient='records' does");
    reading.contents.loading_bytes += peak;
    return std::make_unique<JsonRecords>(std::move(tape), stretches > 1 ? text : std::string_view());
}

}  // namespace ortrain
