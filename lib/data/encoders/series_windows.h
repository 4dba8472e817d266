#pragma once

#include "data/encoders/series_layout.h"

namespace ortrain {

/// For each example, the mean and then the deviation that take each element of the model's output to the
/// units of the labels. The data lacks it where they have those already.
constexpr const char* label_scale_field = "label_scale";

/// What the flags and the model say. Whatever is empty comes from the record, or from the table.
struct SeriesRequest {
    std::string date_column;
    std::string series_column;
    std::optional<int64_t> window;

    /// The shape of the model's output for one such example.
    std::function<Extents(const FieldSpec&)> output_for;
};

/// The originals of data that is only predicted on.
struct ForecastOrigins {
    WindowLayout layout;
    Names series;  ///< by example
    Names ends;    ///< likewise, the date of its last row
};

/// The originals of data that has labels.
struct ForecastHistory {
    WindowLayout layout;
    Names columns;                          ///< that are forecast
    std::shared_ptr<const LazyArray> past;  ///< their values during each window, by row and then column
};

/// Makes an example of every window of a table, with the rows after it for labels. Where none are wanted,
/// the examples are the last window of each series. The records have no lists.
void encode_series(const Records& records, const SeriesRequest& request, Reading& reading);

}  // namespace ortrain
