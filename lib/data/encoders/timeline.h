#pragma once

#include "data/reading.h"
#include "data/records.h"

namespace ortrain {

/// A table's rows in the order of their series, and within each of their dates.
struct Timeline {
    struct Moment {
        int64_t series = 0;
        double time = 0;
        int64_t row = 0;
        int64_t line = 0;
        std::string date;  ///< as it is written
    };

    /// The state names the columns, or gets those that are found. Two rows of one moment are an Error.
    static Timeline of(const Records& records, SeriesState& state, Reading& reading);

    std::vector<Moment> moments;
    Names series;                        ///< a lone one has an empty name
    std::optional<size_t> clock_column;  ///< the time of day, where the dates lack it
};

}  // namespace ortrain
