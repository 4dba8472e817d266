#include "data/records.h"

#include <algorithm>
#include <array>

#include "base/error.h"
#include "base/glob.h"
#include "data/numbers.h"
#include "data/words.h"

namespace ortrain {
namespace {

using Kind = Cell::Kind;

Kind kind_spelled(std::string_view text) {
    if (is_missing(text)) return Kind::Empty;
    if (read_number(text).is_number()) return Kind::Number;
    const bool is_truth = text.size() <= 5 && (folded(text) == "true" || folded(text) == "false");
    return is_truth ? Kind::Boolean : Kind::Text;
}

class KindCounts {
public:
    void add(Kind kind) {
        if (kind != Kind::Empty) ++counts_[static_cast<size_t>(kind)];
    }

    /// Of those that tie, the later: a word among as many numbers is a fault.
    Kind commonest() const {
        const auto most = std::max_element(counts_.rbegin(), counts_.rend());
        return *most == 0 ? Kind::Empty : static_cast<Kind>(counts_.rend() - most - 1);
    }

private:
    std::array<int64_t, static_cast<size_t>(Kind::Record) + 1> counts_{};
};

}  // namespace

const Cell& Cell::operator[](std::string_view item) const {
    static constexpr Cell none;
    for (const Cell& cell : items()) {
        if (kind == Kind::Record && equal_ignoring_case(cell.name, item)) return cell;
    }
    return none;
}

void Records::scan(const Visitor& visit) const {
    int64_t rows = 0;
    read_rows([&](int64_t line, std::span<const Cell> cells) { visit({rows++, line, cells}); });
    if (rows == 0) throw bad_input("it has no rows of data; add one for each example");
}

const std::vector<std::pair<Kind, Kind>>& Records::kinds() const {
    if (!kinds_.empty()) return kinds_;
    std::vector<std::pair<KindCounts, KindCounts>> counts(names_.size());
    scan([&](const Row& row) {
        for (size_t column = 0; column < counts.size(); ++column) {
            const Cell& cell = row.cells[column];
            counts[column].first.add(traits_.is_typed ? cell.kind : kind_spelled(cell.text));
            for (const Cell& item : cell.items()) counts[column].second.add(item.kind);
        }
    });
    for (const auto& [cells, items] : counts) kinds_.emplace_back(cells.commonest(), items.commonest());
    return kinds_;
}

std::vector<std::string> Records::names(const Columns& columns) const {
    std::vector<std::string> chosen;
    for (const size_t column : columns) chosen.push_back(names_[column]);
    return chosen;
}

std::optional<size_t> Records::find(std::string_view name) const {
    Columns alike;
    Columns same;
    for (auto [entry, end] = by_folded_name_.equal_range(folded(name)); entry != end; ++entry)
        (names_[entry->second] == name ? same : alike).push_back(entry->second);
    const Columns& found = same.empty() ? alike : same;
    if (found.size() > 1) {
        throw bad_input("columns {} and {} are both named {}; rename one", found[0] + 1, found[1] + 1,
                        shown(name));
    }
    return found.empty() ? std::nullopt : std::optional(found.front());
}

std::optional<size_t> Records::find_any(std::span<const std::string_view> names) const {
    for (const std::string_view name : names) {
        if (const std::optional<size_t> column = find(name)) return column;
    }
    return std::nullopt;
}

Records::Columns Records::find_all(std::string_view name) const {
    if (const std::optional<size_t> column = find(name)) return {*column};
    Columns columns;
    while (const std::optional<size_t> item = find(fmt::format("{}.{}", name, columns.size())))
        columns.push_back(*item);
    return columns;
}

size_t Records::require(std::string_view name, std::string_view flag) const {
    if (const std::optional<size_t> column = find(name)) return *column;
    throw bad_input("no column is named {}, only {}; rename one, or choose with {}", shown(name),
                    listed(names_), flag);
}

Records::Columns Records::require_all(std::span<const std::string> names, std::string_view flag) const {
    Columns columns;
    for (const std::string& name : names) {
        const Columns found = find_all(name);
        if (found.empty()) require(name, flag);
        columns.insert(columns.end(), found.begin(), found.end());
    }
    return columns;
}

std::string_view Records::word(const Row& row, size_t column) const {
    const std::string_view word = trimmed(row.text(column));
    if (!word.empty()) return word;
    if (row.cells[column].has_items())
        throw bad_input("line {}: {} is a list; give it one value", row.line, shown(names_[column]));
    throw bad_input("line {}: {} has no value; fill it in, or drop the row", row.line, shown(names_[column]));
}

void Records::add_column(std::string name) {
    by_folded_name_.emplace(folded(name), names_.size());
    names_.push_back(std::move(name));
}

}  // namespace ortrain
