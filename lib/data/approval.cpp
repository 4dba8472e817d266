#include "data/approval.h"

#include "data/numbers.h"
#include "data/words.h"

namespace ortrain {
namespace {

/// Also takes -1 for false, as ratings have it.
std::optional<bool> read_approval(std::string_view cell) {
    return read_whole_number(cell) == -1 ? std::optional(false) : read_truth(cell);
}

/// Whether a column that nobody chose rejects some rows.
bool rejects_rows(const Table& table, size_t column) {
    bool says_false = false;
    bool may_say_false = false;
    bool has_others = false;
    table.scan([&](const Table::Row& row) {
        const std::string_view cell = row.cells[column];
        says_false |= folded(cell) == "false";
        may_say_false |= read_approval(cell) == false;
        has_others |= !read_approval(cell) && !is_missing(cell);
    });
    if (says_false || !may_say_false || has_others) return says_false;
    throw bad_input(
        "{0} may mark some completions as bad; add --label-column {0} to learn only those with 1 or yes, or "
        "--ignore-column {0} to learn all",
        shown(table.names()[column]));
}

std::optional<size_t> choose_column(const Table& table, Reading& reading) {
    const DataOptions& options = reading.options;
    Preprocessing& settled = reading.settled;
    if (options.as_version_1) return std::nullopt;
    if (!options.label_columns.empty()) return table.require(options.label_columns.front(), "--label-column");
    if (!options.ignored_columns.empty())
        settled.ignored_columns = table.names(table.require_all(options.ignored_columns, "--ignore-column"));
    const auto find = [&](const std::string& name) {
        const bool ignored = std::ranges::count(settled.ignored_columns, folded(name), folded) > 0;
        return ignored ? std::nullopt : table.find(name);
    };
    for (const std::string& name : settled.label_columns) {
        if (const std::optional<size_t> column = find(name)) return column;
    }
    const std::optional<size_t> column = find("label");
    return column && rejects_rows(table, *column) ? column : std::nullopt;
}

}  // namespace

Approval::Approval(const Table& table, Reading& reading)
    : table_(table), column_(choose_column(table, reading)) {
    if (!column_) return;
    reading.settled.label_columns = {table.names()[*column_]};
    count_rejected(reading);
}

bool Approval::approves(const Table::Row& row) const {
    if (!column_) return true;
    const std::string_view cell = table_.word(row, *column_);
    if (const std::optional<bool> approved = read_approval(cell)) return *approved;
    throw bad_input("line {}: {} is {}, which is neither true nor false; mend it, or drop the row", row.line,
                    shown(table_.names()[*column_]), shown(cell));
}

void Approval::count_rejected(Reading& reading) const {
    int64_t rows = 0;
    int64_t rejected = 0;
    table_.scan([&](const Table::Row& row) {
        ++rows;
        rejected += approves(row) ? 0 : 1;
    });
    const std::string name = shown(table_.names()[*column_]);
    if (rejected == rows)
        throw bad_input(
            "{0} is false in every row; add good completions, or learn these with --ignore-column {0}", name);
    if (rejected > 0)
        reading.note(
            "{} of {} rows are left out, since their {} is false; --ignore-column {} learns them too",
            rejected, rows, name, name);
}

}  // namespace ortrain
