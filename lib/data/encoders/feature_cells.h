#pragma once

#include "data/encoders/column_statistics.h"
#include "data/encoders/date_column.h"
#include "data/reading.h"
#include "data/words.h"

namespace ortrain {

/// Turns one column's cells into the numbers that a feature_array() keeps.
class CellEncoder {
public:
    /// The first three must outlive it, and the statistics have the feature's column.
    CellEncoder(const Feature& feature, const Records& records, const ColumnStatistics& statistics,
                const DataOptions& options);

    /// A number, a date in days, or a category's position. Nothing for a missing value, which it counts.
    std::optional<double> read(const Records::Row& row);

    /// Filled in and standardised, for an input of that type.
    float encode(std::optional<double> value, int64_t line, DType dtype) const;

    std::optional<DateOrder> date_order() const { return dates_ ? dates_->order() : std::nullopt; }

    /// "'age' (3, the first on line 7)", or nothing where no value was missing.
    std::string gaps() const;

private:
    std::optional<double> category_of(const Records::Row& row);

    const Feature& feature_;
    const Records& records_;
    const ColumnStatistics& statistics_;
    size_t column_;
    std::optional<DateColumn> dates_;
    Dictionary categories_;
    Dictionary spellings_;                         ///< that have been met
    std::vector<std::optional<double>> meanings_;  ///< by spelling
    int64_t gaps_ = 0;
    int64_t first_gap_ = 0;
};

/// Warns of the cells that were filled in, if any. `how` says with what.
void report_gaps(std::span<const CellEncoder> encoders, std::string_view how, Reading& reading);

/// Ends a row of cells: a 1 for each flagged feature whose value is missing, and a 0 for the other flagged
/// ones.
void add_flags(const Features& features, std::span<const std::optional<double>> values,
               std::vector<float>& cells);

/// Spreads categories out as it is gathered. Each row of `cells` has one for each feature, and then the
/// flags.
std::shared_ptr<const LazyArray> feature_array(const Features& features, std::vector<float> cells,
                                               Extents shape);

}  // namespace ortrain
