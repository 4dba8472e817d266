#pragma once

#include <array>

#include "data/numbers.h"
#include "data/records.h"

namespace ortrain {

/// What one pass over some columns of a table tells: which hold numbers, and how those are written.
class ColumnStatistics {
public:
    struct Spread {
        double mean;
        double deviation;  ///< of the population
    };

    /// The columns to look at, each with the decimal mark that it had in training, if any.
    using Marks = std::map<size_t, std::optional<DecimalMark>>;

    ColumnStatistics(const Records& records, const Marks& columns, std::optional<DecimalMark> given);

    int64_t rows() const { return rows_; }
    bool is_empty(size_t column) const { return tallies_[column].filled == 0; }

    int64_t numbers(size_t column) const { return tallies_[column].numbers; }
    bool has_missing(size_t column) const {
        return tallies_[column].numbers + tallies_[column].words < rows_;
    }

    /// Whether at least half of its values are. The others are then faults, and not categories.
    bool holds_numbers(size_t column) const;

    /// A column with nothing but NA and the like is an Error, since no mending of single rows would help.
    void refuse_all_missing(size_t column, std::string_view remedy) const;

    /// The column's mark, for the record. Nothing where the table gave no sign of one.
    std::optional<DecimalMark> decimal_mark(size_t column) const { return tallies_[column].mark; }

    /// Whether some of its cells have two meanings, and none of them shows which is meant.
    bool is_ambiguous(size_t column) const;

    /// For these two, a column whose decimal mark cannot be told is an Error.
    Spread spread(size_t column) const;

    /// A cell that holds no number is an Error with its line.
    double number(const Records::Row& row, size_t column) const;

    /// The same, but nothing for a missing value.
    std::optional<double> number_if_any(const Records::Row& row, size_t column) const;

    /// The same, but in a column of words true and false are 1 and 0.
    double number_or_truth(const Records::Row& row, size_t column) const;

private:
    /// Sums are taken about the first value, so that a large mean costs no precision.
    struct Sums {
        int64_t count = 0;
        double origin = 0;
        double first = 0;
        double second = 0;

        void add(double value);
    };

    struct Witness {
        int64_t line;
        std::string cell;
    };

    struct Tally {
        int64_t filled = 0;
        int64_t numbers = 0;
        int64_t words = 0;
        bool has_typed_fractions = false;  ///< whose decimal point the format itself fixes, as JSON does
        std::array<Sums, 2> sums;          ///< by decimal mark
        std::array<std::optional<Witness>, 2> only;  ///< the first cell that needs that mark
        std::optional<Witness> either;               ///< the first that has two meanings
        std::optional<DecimalMark> mark;

        void add(int64_t line, const Cell& value);
    };

    void settle_marks(const Marks& columns);
    std::optional<DecimalMark> mark_in_context(size_t column, std::optional<DecimalMark> trained,
                                               std::array<bool, 2> seen) const;
    DecimalMark mark_of(size_t column) const;

    const Records& records_;
    std::vector<Tally> tallies_;  ///< by column
    int64_t rows_ = 0;
};

/// Of one value at least.
ColumnStatistics::Spread spread_of(std::span<const double> values);

}  // namespace ortrain
