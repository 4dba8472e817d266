#include "data/sources/csv_layout.h"

#include <algorithm>
#include <functional>
#include <map>

#include "base/error.h"
#include "data/numbers.h"
#include "data/words.h"

namespace ortrain {
namespace {

bool is_number(const std::string& field) { return read_number(field).is_number(); }

/// Without the empty fields at its end.
size_t width_of(const CsvRow& row) {
    return std::find_if_not(row.fields.rbegin(), row.fields.rend(), std::mem_fn(&std::string::empty)).base() -
           row.fields.begin();
}

Dictionary folded_names(std::span<const std::string> names) {
    Dictionary all;
    for (const std::string& name : names) {
        if (!name.empty()) all.add(folded(name));
    }
    return all;
}

/// ExpectedColumns, with the names folded.
struct Expectation {
    Dictionary chosen;
    Dictionary usual;
    bool numbered;
};

/// The first rows of a file, as one dialect splits them.
class Sample {
public:
    Sample(std::string_view text, CsvReader::Dialect dialect, const Expectation& expected)
        : dialect_(dialect), expected_(&expected) {
        constexpr size_t most = 50;
        try {
            for (CsvReader reader(text, dialect); rows_.size() < most && reader.next();)
                rows_.push_back({reader.line(), {reader.fields().begin(), reader.fields().end()}});
        } catch (const Error& error) {
            fault_ = error;  // of the file only if this is its dialect
        }
    }

    CsvReader::Dialect dialect() const { return dialect_; }

    /// Higher for a likelier separator: one that sets an expected name apart, and splits many rows alike.
    std::pair<bool, int64_t> merit() const {
        const auto [width, rows] = usual([](const CsvRow& row) { return row.fields.size(); });
        const auto is_header = [&](const CsvRow& row) {
            return row.fields.size() > 1 && expected_names(row) > 0;
        };
        return {std::ranges::any_of(rows_, is_header), width > 1 ? rows : 0};
    }

    /// Whether the first row is one expected name, as above a lone column of texts.
    bool starts_with_lone_name() const {
        return !rows_.empty() && rows_[0].fields.size() == 1 && expected_names(rows_[0]) > 0;
    }

    /// The header, or the first row of data if there is no header. Titles are narrower or mostly empty.
    const CsvRow& first_row() const {
        if (rows_.empty())
            throw fault_.value_or(bad_input("it is empty; add a header and a row for each example"));
        const size_t width = usual(width_of).first;
        const auto filled = [](const CsvRow& row) {
            return row.fields.size() - std::ranges::count(row.fields, "");
        };
        const auto is_full = [&](const CsvRow& row) {
            return width_of(row) >= width && 2 * filled(row) > width;
        };
        const CsvRow& first_full = *std::ranges::max_element(rows_, {}, is_full);
        const auto merit = [&](const CsvRow& row) {
            const bool named = expected_names(row) > 0 && (&row <= &first_full || starts_table(row));
            return std::pair(named && (filled(row) > 1 || width == 1), is_full(row));
        };
        return *std::ranges::max_element(rows_, {}, merit);
    }

    /// Data has numbers just where the next row does. Names that are numbers count up, as pandas writes them.
    bool is_header(const CsvRow& row) const {
        const auto is_chosen = [&](const std::string& field) {
            return expected_->chosen.find(folded(field)).has_value();
        };
        const bool has_numbers = std::ranges::any_of(row.fields, is_number);
        if (has_numbers && expects_numbered_columns(row) && std::ranges::none_of(row.fields, is_chosen) &&
            !names_a_number(row))
            return false;
        if (expected_names(row) > 0 && !(has_numbers && recurs(row))) return true;
        if (!has_numbers) return !expects_numbered_columns(row);
        if (expected_->numbered || &row == &rows_.back()) return false;
        const auto counts_up = [&](size_t column) {
            return column < row.fields.size() && row.fields[column] == std::to_string(column);
        };
        return (counts_up(0) && counts_up(1) && counts_up(2) && counts_up(width_of(row) - 1)) ||
               names_a_number(row);
    }

private:
    static bool is_among(const Dictionary& names, const std::string& field) {
        return field.size() < 200 && !is_number(field) && names.find(folded(field));
    }

    bool is_expected(const std::string& field) const {
        return is_among(expected_->chosen, field) || is_among(expected_->usual, field);
    }

    int64_t expected_names(const CsvRow& row) const {
        return std::ranges::count_if(row.fields,
                                     [&](const std::string& field) { return is_expected(field); });
    }

    /// Whether the row has a word where the next has a number.
    bool names_a_number(const CsvRow& row) const {
        if (&row == &rows_.back()) return false;
        const auto names = [](const std::string& above, const std::string& below) {
            return !is_number(above) && !is_missing(above) && is_number(below);
        };
        return std::ranges::mismatch(row.fields, (&row + 1)->fields, std::not_fn(names)).in1 !=
               row.fields.end();
    }

    /// Whether each expected name in the row is also a value of its column, in a row that differs.
    bool recurs(const CsvRow& row) const {
        for (size_t column = 0; column < row.fields.size(); ++column) {
            const auto repeats = [&](const CsvRow& other) {
                return column < other.fields.size() && other.fields[column] == row.fields[column] &&
                       other.fields != row.fields;
            };
            if (is_expected(row.fields[column]) && std::ranges::none_of(rows_, repeats)) return false;
        }
        return true;
    }

    /// Whether a row below a full one is the header all the same. A cell that happens to say "text" is not.
    bool starts_table(const CsvRow& row) const {
        if (recurs(row)) return false;
        if (names_a_number(row)) return true;
        const auto is_chosen = [&](const std::string& field) { return is_among(expected_->chosen, field); };
        return std::ranges::none_of(row.fields, is_number) &&
               (expected_names(row) > 1 || std::ranges::any_of(row.fields, is_chosen));
    }

    /// A table of words alone cannot show that it has no header, but --label-column 1 does.
    bool expects_numbered_columns(const CsvRow& row) const {
        for (size_t column = 1; column <= row.fields.size(); ++column) {
            if (expected_->chosen.find(std::to_string(column))) return true;
        }
        return false;
    }

    /// The commonest value, or the largest of them, and how many rows have it.
    template <class Measure>
    std::pair<size_t, int64_t> usual(Measure measure) const {
        std::map<size_t, int64_t, std::greater<>> counts{{1, 0}};
        for (const CsvRow& row : rows_) ++counts[measure(row)];
        return *std::ranges::max_element(counts, {}, [](const auto& entry) { return entry.second; });
    }

    CsvReader::Dialect dialect_;
    const Expectation* expected_;
    std::vector<CsvRow> rows_;
    std::optional<Error> fault_;
};

bool has_even_lines(std::string_view text, char separator) {
    size_t width = 0;
    for (CsvReader reader(text, {separator, false}); reader.next(); width = reader.fields().size()) {
        if (width > 0 && reader.fields().size() != width) return false;
    }
    return true;
}

// Many programs write TSV with no quoting at all, and then a quote that starts a text is just a quote. Two
// such may pair up by chance, round whole rows.
bool quotes_are_sound(std::string_view text, char separator) {
    if (find_through_window(text, '"') == std::string_view::npos) return true;
    const auto holds_rows = [&](std::string_view field) {
        return field.find('\n') != std::string_view::npos && field.find(separator) != std::string_view::npos;
    };
    try {
        bool swallows_rows = false;
        for (CsvReader reader(text, {separator}); reader.next();)
            swallows_rows = swallows_rows || std::ranges::any_of(reader.fields(), holds_rows);
        return !swallows_rows || !has_even_lines(text, separator);
    } catch (const Error&) {
        return false;
    }
}

Sample best_sample(std::string_view text, const Expectation& expected) {
    Sample best(text, {','}, expected);
    for (const char separator : {'|', ';', '\t'}) {
        if (text.substr(0, 1 << 16).find(separator) == std::string_view::npos) continue;
        Sample other(text, {separator, separator != '\t' || quotes_are_sound(text, separator)}, expected);
        if (other.starts_with_lone_name() && !other.merit().first) continue;  // it is only in the texts
        // A comma may be a decimal mark, so it loses a tie.
        if (other.merit().second > 0 && other.merit() >= best.merit()) best = std::move(other);
    }
    return best;
}

}  // namespace

CsvLayout CsvLayout::of(std::string_view text, const ExpectedColumns& expected) {
    const Expectation expectation{folded_names(expected.chosen), folded_names(expected.usual),
                                  expected.numbered};
    const Sample sample = best_sample(text, expectation);
    const CsvRow& first = sample.first_row();
    return {sample.dialect(), first, width_of(first), sample.is_header(first)};
}

bool has_column_among(std::string_view text, const Names& names) {
    const Expectation expectation{{}, folded_names(names), false};
    return best_sample(text, expectation).merit().first;
}

}  // namespace ortrain
