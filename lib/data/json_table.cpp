#include <nlohmann/json.hpp>

#include <deque>
#include <set>
#include <utility>

#include "data/table.h"
#include "data/words.h"

namespace ortrain {
namespace {

using Json = nlohmann::json;

constexpr std::string_view spaces = " \t\r\n";

/// The length of the object that `text` starts with, by its brackets alone. All of it, if they never close.
size_t object_size(std::string_view text) {
    int64_t depth = 0;
    bool quoted = false;
    for (size_t at = 0; at < text.size(); ++at) {
        const char letter = text[at];
        if (letter == '\\') ++at;
        if (letter == '"') quoted = !quoted;
        if (quoted) continue;
        if (letter == '{') ++depth;
        if (letter == '}' && --depth == 0) return at + 1;
    }
    return text.size();
}

/// The cells of all records, one after another. Absent ones take no room.
struct Cells {
    struct Cell {
        uint32_t column;
        uint32_t size;
    };
    struct Record {
        int64_t line;
        size_t cells;
    };

    Dictionary names;
    std::set<size_t> with_fractions;  ///< the columns that have JSON numbers other than integers
    std::deque<Record> records;
    std::deque<Cell> cells;
    std::string text;
};

/// Makes a cell of each scalar that the parser meets, under the path that leads to it.
class Flattener : public nlohmann::json_sax<Json> {
public:
    explicit Flattener(Cells& cells) : cells_(cells) {}

    bool null() override { return add(""); }
    bool boolean(bool value) override { return add(value ? "true" : "false"); }
    bool number_integer(int64_t value) override { return add(std::to_string(value)); }
    bool number_unsigned(uint64_t value) override { return add(std::to_string(value)); }
    bool string(std::string& value) override { return add(value); }
    bool binary(Json::binary_t&) override { bug("text has no binary values"); }

    bool number_float(double, const std::string& text) override {
        add(text);
        cells_.with_fractions.insert(cells_.cells.back().column);
        return true;
    }

    bool start_object(size_t) override { return open(std::nullopt); }
    bool start_array(size_t) override { return open(0); }
    bool end_object() override { return close(); }
    bool end_array() override { return close(); }

    bool key(std::string& name) override {
        step_to(name);
        return true;
    }

    bool parse_error(size_t, const std::string&, const Json::exception& failure) override {
        // The parser's own position counts from the record, and what it last read may be very long.
        std::string_view reason = failure.what();
        if (const size_t dash = reason.find(" - "); dash != std::string_view::npos)
            reason.remove_prefix(dash + 3);
        reason = reason.substr(0, std::min<size_t>(reason.find(';'), 100));
        if (reason == "invalid literal") reason = "it has a bare word, such as NaN or True";
        throw bad_input("the record is not JSON ({}); mend it, or drop it", reason);
    }

private:
    struct Level {
        size_t prefix;                 ///< the length of its own path
        std::optional<int64_t> index;  ///< of its next element, if it is an array
    };

    void step_to(std::string_view name) {
        path_.resize(levels_.back().prefix);
        path_.append(levels_.size() > 1 ? "." : "").append(name);
    }

    void start_value() {
        if (!levels_.empty() && levels_.back().index) step_to(std::to_string((*levels_.back().index)++));
        if (path_.size() > 1000)
            throw bad_input("the name {} is too long or too deeply nested; shorten it", shown(path_));
    }

    bool open(std::optional<int64_t> index) {
        if (levels_.empty()) path_.clear();
        start_value();
        levels_.push_back({path_.size(), index});
        return true;
    }

    bool close() {
        levels_.pop_back();
        return true;
    }

    bool add(std::string_view value) {
        constexpr int64_t most_columns = 1 << 16;
        start_value();
        const int64_t column = cells_.names.add(path_);
        if (column >= most_columns)
            throw bad_input("the records have over {} different fields; drop those that are not needed",
                            most_columns);
        if (!std::in_range<uint32_t>(value.size()))
            throw bad_input("{} is over 4 GiB; split it", shown(path_));
        cells_.cells.push_back({static_cast<uint32_t>(column), static_cast<uint32_t>(value.size())});
        cells_.text += value;
        ++cells_.records.back().cells;
        return true;
    }

    Cells& cells_;
    std::string path_;
    std::vector<Level> levels_;
};

Cells cells_of(std::string_view text) {
    const bool in_array = trimmed(text).starts_with('[');
    const std::string_view between = in_array ? " \t\r\n,[]" : " \t\r\n,";
    if (in_array && !trimmed(text).ends_with(']'))
        throw bad_input("its array is never closed; copy the file again");
    Cells cells;
    cells.text.reserve(text.size());
    Flattener flattener(cells);
    int64_t line = 1;
    const auto advance = [&](size_t count) {
        line += std::ranges::count(text.substr(0, count), '\n');
        text.remove_prefix(count);
    };
    for (size_t start = 0; (start = text.find_first_not_of(between)) != std::string_view::npos;) {
        advance(start);
        if (!text.starts_with('{'))
            throw bad_input(
                "line {}: it is not a JSON object; write each example as {{\"name\": value, ...}}", line);
        const std::string_view record = text.substr(0, object_size(text));
        cells.records.push_back({line, 0});
        try {
            Json::sax_parse(record, &flattener);
        } catch (const Error& error) {
            throw error.within(fmt::format("line {}", line));
        }
        advance(record.size());
    }
    return cells;
}

class JsonTable : public Table {
public:
    explicit JsonTable(Cells cells) : cells_(std::move(cells)) {
        for (const std::string& name : cells_.names.words()) add_column(name);
    }

    bool fixes_decimal_point(size_t column) const override { return cells_.with_fractions.contains(column); }

private:
    void visit_rows(const Visitor& visit) const override {
        std::vector<std::string_view> row(names().size());
        std::string_view text = cells_.text;
        auto next = cells_.cells.begin();
        for (const Cells::Record& record : cells_.records) {
            const std::ranges::subrange present(next, next + record.cells);
            for (const Cells::Cell& cell : present) {
                row[cell.column] = text.substr(0, cell.size);
                text.remove_prefix(cell.size);
            }
            visit({record.line, row});
            for (const Cells::Cell& cell : present) row[cell.column] = {};
            next = present.end();
        }
    }

    Cells cells_;
};

}  // namespace

bool is_json_records(std::string_view text) {
    const auto skip = [&](char letter) {
        text.remove_prefix(std::min(text.find_first_not_of(spaces), text.size()));
        const bool found = text.starts_with(letter);
        if (found) text.remove_prefix(1);
        return found;
    };
    skip('[');
    return skip('{');
}

std::unique_ptr<Table> open_json_records(std::string_view text, Reading& reading) {
    Cells cells = cells_of(text);
    const auto is_nested = [](const std::string& name) { return name.find('.') != std::string::npos; };
    if (cells.records.size() == 1 && reading.use == DataUse::Training &&
        reading.needs.labels != DataNeeds::Labels::NextTokens &&
        std::ranges::all_of(cells.names.words(), is_nested))
        throw bad_input(
            "it is all one record; save a record for each example, as pandas' orient='records' does");
    reading.contents.loading_bytes += cells.text.size() + (cells.cells.size() + 2 * cells.records.size()) * 9;
    return std::make_unique<JsonTable>(std::move(cells));
}

}  // namespace ortrain
