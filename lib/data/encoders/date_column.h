#pragma once

#include "data/dates.h"
#include "data/records.h"

namespace ortrain {

/// Whether most of the words that say anything are dates.
bool are_dates(std::span<const std::string> words);

/// A column of dates, which all have their day, month and year in one order.
class DateColumn {
public:
    /// The order is the `given` one, or else the only one that all cells allow, or else that of training. A
    /// cell that is no date, or could still be two, is an Error with its line.
    DateColumn(const Records& records, size_t column, std::optional<DateOrder> given,
               std::optional<DateOrder> trained);

    /// For the record. Nothing where no cell depends on it.
    std::optional<DateOrder> order() const { return order_; }

    /// Since 1970. Nothing for a missing value.
    std::optional<double> days(const Records::Row& row) const {
        return read_date(row.text(column_))[static_cast<size_t>(order_.value_or(DateOrder::YearFirst))];
    }

private:
    size_t column_;
    std::optional<DateOrder> order_;
};

}  // namespace ortrain
