#include "data/encoders/approval.h"

#include "data/numbers.h"
#include "data/words.h"

namespace ortrain {
namespace {

/// Also takes -1 for false, as ratings have it.
std::optional<bool> read_approval(std::string_view cell) {
    return read_whole_number(cell) == -1 ? std::optional(false) : read_truth(cell);
}

/// Whether a column that nobody chose rejects some rows.
bool rejects_rows(const Records& records, size_t column) {
    bool says_false = false;
    bool may_say_false = false;
    bool has_others = false;
    records.scan([&](const Records::Row& row) {
        const std::string_view cell = row.text(column);
        says_false |= folded(cell) == "false";
        may_say_false |= read_approval(cell) == false;
        has_others |= !read_approval(cell) && !is_missing(cell);
    });
    if (says_false || !may_say_false || has_others) return says_false;
    throw bad_input(
        "{0} may mark some completions as bad; add --label-column {0} to learn only those with 1 or yes, or "
        "--ignore-column {0} to learn all",
        shown(records.names()[column]));
}

std::optional<size_t> choose_column(const Records& records, Reading& reading) {
    const DataOptions& options = reading.options;
    Preprocessing& settled = reading.settled;
    if (options.as_version_1) return std::nullopt;
    reading.use_flags<LabelOptions>();
    if (!options.label_columns.empty())
        return records.require(options.label_columns.front(), "--label-column");
    reading.use_flag("--ignore-column");
    if (!options.ignored_columns.empty())
        settled.ignored_columns =
            records.names(records.require_all(options.ignored_columns, "--ignore-column"));
    const auto find = [&](const std::string& name) {
        const bool ignored = std::ranges::count(settled.ignored_columns, folded(name), folded) > 0;
        return ignored ? std::nullopt : records.find(name);
    };
    for (const std::string& name : settled.label_columns) {
        if (const std::optional<size_t> column = find(name)) return column;
    }
    const std::optional<size_t> column = find("label");
    return column && rejects_rows(records, *column) ? column : std::nullopt;
}

bool is_approved(const Records& records, const Records::Row& row, size_t column) {
    const std::string_view cell = records.word(row, column);
    if (const std::optional<bool> approved = read_approval(cell)) return *approved;
    throw bad_input("line {}: {} is {}, which is neither true nor false; mend it, or drop the row", row.line,
                    shown(records.names()[column]), shown(cell));
}

}  // namespace

void leave_out_rejected(const Records& records, Reading& reading) {
    const std::optional<size_t> column = choose_column(records, reading);
    if (!column) return;
    reading.settled.label_columns = {records.names()[*column]};
    int64_t rows = 0;
    records.scan([&](const Records::Row& row) {
        ++rows;
        if (!is_approved(records, row, *column)) reading.left_out.add(row.number);
    });
    const int64_t rejected = reading.left_out.size();
    const std::string name = shown(records.names()[*column]);
    if (rejected == rows)
        throw bad_input(
            "{0} is false in every row; add good completions, or learn these with --ignore-column {0}", name);
    if (rejected > 0)
        reading.note(
            "{} of {} rows are left out, since their {} is false; --ignore-column {} learns them too",
            rejected, rows, name, name);
}

}  // namespace ortrain
