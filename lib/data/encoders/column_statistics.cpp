#include "data/encoders/column_statistics.h"

#include <cmath>
#include <ranges>

#include "base/error.h"
#include "data/words.h"

namespace ortrain {
namespace {

constexpr size_t point = static_cast<size_t>(DecimalMark::Point);
constexpr size_t comma = static_cast<size_t>(DecimalMark::Comma);

}  // namespace

void ColumnStatistics::Sums::add(double value) {
    if (count++ == 0) origin = value;
    first += value - origin;
    second += (value - origin) * (value - origin);
}

void ColumnStatistics::Tally::add(int64_t line, const Cell& value) {
    const std::string_view cell = value.text;
    if (cell.empty()) return;
    ++filled;
    if (value.kind == Cell::Kind::Number && !has_typed_fractions)
        has_typed_fractions = cell.find_first_of(".eE") != std::string_view::npos;
    const Meanings meanings = read_number(cell);
    if (!meanings.is_number()) {
        // "None" and "-" may be categories, but they say nothing against numbers.
        if (!is_missing(cell)) ++words;
        return;
    }
    ++numbers;
    if (meanings.point) sums[point].add(*meanings.point);
    if (meanings.comma) sums[comma].add(*meanings.comma);
    if (meanings.point == meanings.comma) return;
    std::optional<Witness>& witness = !meanings.comma ? only[point] : !meanings.point ? only[comma] : either;
    if (!witness) witness = {line, std::string(cell)};
}

ColumnStatistics::ColumnStatistics(const Records& records, const Marks& columns,
                                   std::optional<DecimalMark> given)
    : records_(records), tallies_(records.names().size()) {
    const auto keys = std::views::keys(columns);
    const Records::Columns chosen(keys.begin(), keys.end());
    records.scan([&](const Records::Row& row) {
        ++rows_;
        for (const size_t column : chosen) tallies_[column].add(row.line, row.cells[column]);
    });
    if (!given) settle_marks(columns);
    for (const size_t column : chosen) {
        if (given) tallies_[column].mark = tallies_[column].has_typed_fractions ? DecimalMark::Point : given;
    }
}

void ColumnStatistics::settle_marks(const Marks& columns) {
    std::array<bool, 2> seen{};  // by mark: whether a column needs it, that did not have it in training
    for (const auto& [column, trained] : columns) {
        for (const size_t mark : {point, comma})
            seen[mark] |=
                holds_numbers(column) && tallies_[column].only[mark] && trained != DecimalMark(mark);
    }
    for (const auto& [column, trained] : columns) {
        Tally& tally = tallies_[column];
        if (tally.only[point] && tally.only[comma]) continue;
        const DecimalMark own = tally.only[comma] ? DecimalMark::Comma : DecimalMark::Point;
        // Against training, a column speaks for itself only where no cell's value would depend on that.
        const bool speaks =
            (tally.only[point] || tally.only[comma]) && (!tally.either || trained.value_or(own) == own);
        tally.mark = speaks || tally.has_typed_fractions ? own : mark_in_context(column, trained, seen);
    }
}

// Training decides, unless this file is written otherwise. Then the other columns do, and then the kind of
// file.
std::optional<DecimalMark> ColumnStatistics::mark_in_context(size_t column,
                                                             std::optional<DecimalMark> trained,
                                                             std::array<bool, 2> seen) const {
    if (trained) return seen[trained == DecimalMark::Point ? comma : point] ? std::nullopt : trained;
    if (seen[point] != seen[comma]) return seen[comma] ? DecimalMark::Comma : DecimalMark::Point;
    const std::optional<Witness>& either = tallies_[column].either;
    const bool doubtful = seen[comma] || records_.traits().suggests_decimal_commas ||
                          (either && either->cell.find(',') != std::string::npos);
    return doubtful ? std::nullopt : std::optional(DecimalMark::Point);
}

bool ColumnStatistics::holds_numbers(size_t column) const {
    return tallies_[column].numbers >= tallies_[column].words;
}

bool ColumnStatistics::is_ambiguous(size_t column) const {
    const Tally& tally = tallies_[column];
    return tally.either && !tally.only[point] && !tally.only[comma] && !tally.has_typed_fractions;
}

void ColumnStatistics::refuse_all_missing(size_t column, std::string_view remedy) const {
    const Tally& tally = tallies_[column];
    if (tally.numbers > 0 || tally.words > 0) return;
    throw bad_input("{} has a missing value in every row; fill in numbers, or {}",
                    shown(records_.names()[column]), remedy);
}

DecimalMark ColumnStatistics::mark_of(size_t column) const {
    const Tally& tally = tallies_[column];
    if (tally.mark) return *tally.mark;
    const std::string name = shown(records_.names()[column]);
    if (tally.only[point] && tally.only[comma]) {
        throw bad_input(
            "{} has a decimal point on line {} ({}) and a decimal comma on line {} ({}); write them alike",
            name, tally.only[point]->line, shown(tally.only[point]->cell), tally.only[comma]->line,
            shown(tally.only[comma]->cell));
    }
    if (!tally.either) return DecimalMark::Point;  // under either mark its cells mean the same
    const Meanings meanings = read_number(tally.either->cell);
    throw bad_input(
        "line {}: {} is {}, which is ambiguous; add --decimal point to read it as {}, or --decimal comma for "
        "{}",
        tally.either->line, name, shown(tally.either->cell), *meanings.point, *meanings.comma);
}

ColumnStatistics::Spread ColumnStatistics::spread(size_t column) const {
    const Sums& sums = tallies_[column].sums[static_cast<size_t>(mark_of(column))];
    const auto count = static_cast<double>(std::max<int64_t>(sums.count, 1));
    const double offset = sums.first / count;
    return {sums.origin + offset, std::sqrt(std::max(sums.second / count - offset * offset, 0.0))};
}

double ColumnStatistics::number(const Records::Row& row, size_t column) const {
    const std::string_view cell = row.text(column);
    if (const std::optional<double> value = read_number(cell).under(mark_of(column))) return *value;
    const std::string_view word = records_.word(row, column);
    throw bad_input("line {}: {} is {}, which is {}; fill in a number, or drop the row", row.line,
                    shown(records_.names()[column]), shown(word),
                    is_missing(word)                ? "a missing value"
                    : read_number(word).is_number() ? "no number under --decimal"
                                                    : "not a number");
}

std::optional<double> ColumnStatistics::number_if_any(const Records::Row& row, size_t column) const {
    const std::optional<double> value = read_number(row.text(column)).under(mark_of(column));
    return value || is_missing(row.text(column)) ? value : number(row, column);
}

double ColumnStatistics::number_or_truth(const Records::Row& row, size_t column) const {
    const std::optional<bool> truth = holds_numbers(column) ? std::nullopt : read_truth(row.text(column));
    if (truth) return *truth ? 1 : 0;
    return number(row, column);
}

ColumnStatistics::Spread spread_of(std::span<const double> values) {
    const auto count = static_cast<double>(values.size());
    double offset = 0;  // from the first, so that equal values have no deviation at all
    for (const double value : values) offset += (value - values.front()) / count;
    const double mean = values.front() + offset;
    double variance = 0;
    for (const double value : values) variance += (value - mean) * (value - mean) / count;
    return {mean, std::sqrt(variance)};
}

}  // namespace ortrain
