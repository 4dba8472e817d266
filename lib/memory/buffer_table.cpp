#include "memory/buffer_table.h"

#include <algorithm>
#include <charconv>
#include <sstream>
#include <unordered_map>

#include "base/csv.h"
#include "base/error.h"
#include "base/files.h"
#include "base/glob.h"

namespace ortrain {
namespace {

/// Placing is the whole job here, so it may take seconds, and more where a miss is a failure.
constexpr int effort_without_capacity = 10;
constexpr int effort_with_capacity = 100;

constexpr std::string_view expected_header = "id,lower,upper,size";

struct Table {
    CsvRow header;
    std::vector<CsvRow> rows;
    std::vector<Request> requests;  ///< by row
};

std::optional<size_t> find_column(const CsvRow& header, std::string_view name) {
    std::optional<size_t> found;
    for (size_t column = 0; column < header.fields.size(); ++column) {
        if (!equal_ignoring_case(header.fields[column], name)) continue;
        if (found) throw bad_input("line {}: two columns are named {}; keep one", header.line, name);
        found = column;
    }
    return found;
}

size_t required_column(const CsvRow& header, std::string_view name) {
    if (const std::optional<size_t> column = find_column(header, name)) return *column;
    throw bad_input("line {}: no column is named {}; start the file with the line {}", header.line, name,
                    expected_header);
}

int64_t whole_number(const CsvRow& row, std::string_view text, std::string_view name) {
    int64_t number = 0;
    const auto [stop, failure] = std::from_chars(text.data(), text.data() + text.size(), number);
    if (failure == std::errc::result_out_of_range) {
        throw bad_input("line {}: {} {} overflows 64 bits; use a larger unit", row.line, name, text);
    }
    if (failure != std::errc() || stop != text.data() + text.size()) {
        throw bad_input("line {}: {} is {:?}; write a whole number in plain digits", row.line, name, text);
    }
    return number;
}

/// "2-5 8-9"
void read_gaps(const CsvRow& row, const std::string& text, Request& request) {
    std::istringstream words(text);
    int64_t live_from = request.start;
    for (std::string word; words >> word;) {
        const size_t dash = word.find('-', 1);
        if (dash == std::string::npos)
            throw bad_input("line {}: the gap {:?} has no end; write gaps as 2-5 8-9", row.line, word);
        const int64_t start = whole_number(row, word.substr(0, dash), "a gap's start");
        const int64_t end = whole_number(row, word.substr(dash + 1), "a gap's end");
        if (start <= live_from || end <= start || end >= request.end) {
            throw bad_input(
                "line {}: the gap {} does not fit; give gaps in order, apart, and strictly between lower and "
                "upper",
                row.line, word);
        }
        request.gaps.emplace_back(start, end);
        live_from = end;
    }
}

std::vector<Request> requests_of(const CsvRow& header, std::span<const CsvRow> rows) {
    const size_t id = required_column(header, "id");
    const size_t lower = required_column(header, "lower");
    const size_t upper = required_column(header, "upper");
    const size_t size = required_column(header, "size");
    const std::optional<size_t> gaps = find_column(header, "gaps");

    std::vector<Request> requests;
    std::unordered_map<std::string_view, int64_t> line_of_id;
    for (const CsvRow& row : rows) {
        if (row.fields.size() != header.fields.size()) {
            throw bad_input("line {}: it has {} fields, and the header {}; give one for each column",
                            row.line, row.fields.size(), header.fields.size());
        }
        if (const auto [first, fresh] = line_of_id.emplace(row.fields[id], row.line); !fresh) {
            throw bad_input("line {}: the id {:?} is also on line {}; give each buffer its own", row.line,
                            first->first, first->second);
        }
        Request request{whole_number(row, row.fields[lower], "lower"),
                        whole_number(row, row.fields[upper], "upper"),
                        whole_number(row, row.fields[size], "size")};
        if (request.size < 0)
            throw bad_input("line {}: size is {}; give 0 or more bytes", row.line, request.size);
        if (request.end <= request.start) {
            throw bad_input(
                "line {}: upper {} is not above lower {}; give the first time at which it is free", row.line,
                request.end, request.start);
        }
        if (gaps) read_gaps(row, row.fields[*gaps], request);
        requests.push_back(std::move(request));
    }
    return requests;
}

/// With an offset column: the file's own, or an empty one at the end.
Table read_table(const std::filesystem::path& path) {
    const MappedFile file(path);
    try {
        Table table{.rows = parse_csv(file.text())};
        if (table.rows.empty()) throw bad_input("it is empty; start it with the line {}", expected_header);
        table.header = std::move(table.rows.front());
        table.rows.erase(table.rows.begin());
        table.requests = requests_of(table.header, table.rows);
        if (!find_column(table.header, "offset")) {
            table.header.fields.emplace_back("offset");
            for (CsvRow& row : table.rows) row.fields.emplace_back();
        }
        return table;
    } catch (const Error& error) {
        throw error.within(path.string());
    }
}

void check_capacity(const Placement& placement, int64_t capacity, const std::filesystem::path& input) {
    if (placement.lower_bound > capacity) {
        throw over_limit("{} cannot fit in {} bytes: {} are live at time {}; allow {}, which is known to fit",
                         input.string(), capacity, placement.lower_bound, placement.peak_time,
                         placement.height);
    }
    if (placement.height > capacity) {
        throw over_limit(
            "found no way to fit {} in {} bytes, though at most {} are live; allow {}, which is known to fit",
            input.string(), capacity, placement.lower_bound, placement.height);
    }
}

}  // namespace

Placement place_buffer_table(const std::filesystem::path& input, const std::filesystem::path& output,
                             int64_t alignment, std::optional<int64_t> capacity) {
    Table table = read_table(input);
    AtomicFile file(output);
    Placement placement = place(
        table.requests, {alignment, capacity, capacity ? effort_with_capacity : effort_without_capacity});
    if (capacity) check_capacity(placement, *capacity, input);

    const size_t offset = required_column(table.header, "offset");
    std::string text = format_csv_row(table.header.fields);
    for (size_t row = 0; row < table.rows.size(); ++row) {
        table.rows[row].fields[offset] = std::to_string(placement.offsets[row]);
        text += format_csv_row(table.rows[row].fields);
    }
    file.write(text);
    file.commit();
    return placement;
}

}  // namespace ortrain
