#pragma once

#include "data/encoders/feature_settings.h"

namespace ortrain {

/// How a table becomes the windows of a forecast, as a trained model records it.
struct SeriesState {
    std::string date_column;  ///< empty where the rows are in the file's order
    std::optional<DateOrder> date_order;
    std::string series_column;  ///< that tells several series apart, or empty
    int64_t window = 0;         ///< in rows
    bool time_first = true;     ///< or the input has a row for each feature
    Features features;
    Features labels;  ///< the model's output is standardised as they say

    static SeriesState from_json(const nlohmann::json& json);
    nlohmann::json to_json() const;
};

}  // namespace ortrain
