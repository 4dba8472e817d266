#include "data/survey.h"

#include <cmath>
#include <ranges>

#include "data/numbers.h"
#include "data/words.h"

namespace ortrain {
namespace {

constexpr size_t point = static_cast<size_t>(DecimalMark::Point);
constexpr size_t comma = static_cast<size_t>(DecimalMark::Comma);

}  // namespace

void Survey::Sums::add(double value) {
    if (count++ == 0) origin = value;
    first += value - origin;
    second += (value - origin) * (value - origin);
}

void Survey::Tally::add(int64_t line, std::string_view cell) {
    if (cell.empty()) return;
    ++filled;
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

Survey::Survey(const Table& table, const Columns& columns, std::optional<DecimalMark> given)
    : table_(table), tallies_(table.names().size()) {
    const auto keys = std::views::keys(columns);
    const Table::Columns surveyed(keys.begin(), keys.end());
    table.scan([&](const Table::Row& row) {
        ++rows_;
        for (const size_t column : surveyed) tallies_[column].add(row.line, row.cells[column]);
    });
    if (!given) settle_marks(columns);
    for (const size_t column : surveyed) {
        if (given) tallies_[column].mark = table.fixes_decimal_point(column) ? DecimalMark::Point : given;
    }
}

void Survey::settle_marks(const Columns& columns) {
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
        tally.mark =
            speaks || table_.fixes_decimal_point(column) ? own : mark_in_context(column, trained, seen);
    }
}

// Training decides, unless this file is written otherwise. Then the other columns do, and then the kind of
// file.
std::optional<DecimalMark> Survey::mark_in_context(size_t column, std::optional<DecimalMark> trained,
                                                   std::array<bool, 2> seen) const {
    if (trained) return seen[trained == DecimalMark::Point ? comma : point] ? std::nullopt : trained;
    if (seen[point] != seen[comma]) return seen[comma] ? DecimalMark::Comma : DecimalMark::Point;
    const std::optional<Witness>& either = tallies_[column].either;
    const bool doubtful = seen[comma] || table_.suggests_decimal_commas() ||
                          (either && either->cell.find(',') != std::string::npos);
    return doubtful ? std::nullopt : std::optional(DecimalMark::Point);
}

bool Survey::holds_numbers(size_t column) const { return tallies_[column].numbers >= tallies_[column].words; }

void Survey::refuse_all_missing(size_t column, std::string_view remedy) const {
    const Tally& tally = tallies_[column];
    if (tally.numbers > 0 || tally.words > 0) return;
    throw bad_input("{} has a missing value in every row; fill in numbers, or {}",
                    shown(table_.names()[column]), remedy);
}

DecimalMark Survey::mark_of(size_t column) const {
    const Tally& tally = tallies_[column];
    if (tally.mark) return *tally.mark;
    const std::string name = shown(table_.names()[column]);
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

Survey::Spread Survey::spread(size_t column) const {
    const Sums& sums = tallies_[column].sums[static_cast<size_t>(mark_of(column))];
    const auto count = static_cast<double>(std::max<int64_t>(sums.count, 1));
    const double offset = sums.first / count;
    return {sums.origin + offset, std::sqrt(std::max(sums.second / count - offset * offset, 0.0))};
}

double Survey::number(const Table::Row& row, size_t column) const {
    const std::string_view cell = row.cells[column];
    if (const std::optional<double> value = read_number(cell).under(mark_of(column))) return *value;
    const std::string_view word = table_.word(row, column);
    throw bad_input("line {}: {} is {}, which is {}; fill in a number, or drop the row", row.line,
                    shown(table_.names()[column]), shown(word),
                    is_missing(word)                ? "a missing value"
                    : read_number(word).is_number() ? "no number under --decimal"
                                                    : "not a number");
}

}  // namespace ortrain
