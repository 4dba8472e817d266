#pragma once

#include "data/encoders/column_statistics.h"
#include "data/reading.h"
#include "data/words.h"

namespace ortrain {

/// The usual names of a column of labels, the likeliest first.
constexpr std::array<std::string_view, 5> label_column_names{"label", "labels", "target", "class", "y"};

/// Where the labels are: as the flags say, as in training, or by a usual name. Where none are wanted, those
/// that happen to be there, which are no features.
Records::Columns choose_label_columns(const Records& records, Reading& reading);

/// The columns with the decimal mark that the labels had in training.
ColumnStatistics::Marks label_marks(const Records::Columns& columns, const Reading& reading);

/// Collects the array "labels", a row at a time: int64 class numbers, or floats of shape [rows, columns].
class TableLabels {
public:
    /// The statistics must have the columns. Nothing is collected where no labels are wanted.
    TableLabels(const Records& records, Records::Columns columns, const ColumnStatistics& statistics,
                Reading& reading);

    void add(const Records::Row& row);
    void finish();

private:
    bool are_classes() const;
    bool are_probabilities() const;
    void order_as_classes();
    float number(const Records::Row& row, size_t column) const;
    void finish_classes();

    const Records& records_;
    Records::Columns columns_;
    const ColumnStatistics& statistics_;
    Reading& reading_;
    bool named_ = false;  ///< whether they are classes
    Tensor labels_;       ///< until finish(), classes are positions in `names_`
    int64_t filled_ = 0;
    Dictionary names_;
    std::vector<int64_t> first_lines_;  ///< of each name
};

}  // namespace ortrain
