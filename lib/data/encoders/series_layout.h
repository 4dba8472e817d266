#pragma once

#include "data/encoders/column_statistics.h"
#include "data/reading.h"

/// How the rows of a series lie in a model's input and output.
namespace ortrain {

/// Some rows of some columns, in one array.
struct WindowLayout {
    Extents shape;
    int64_t rows = 0;
    int64_t columns = 0;
    bool time_first = true;

    int64_t index(int64_t row, int64_t column) const {
        return time_first ? row * columns + column : column * rows + row;
    }
};

/// Settles the state's features, and its window unless that is given. The features are the `candidates` if
/// those give the input's width, and else the labels alone.
void choose_window(const Records& records, const Records::Columns& candidates,
                   const ColumnStatistics& statistics, const FieldSpec& input, SeriesState& state,
                   Reading& reading);

/// For both, a shape that cannot hold the state's columns is an Error.
WindowLayout input_layout(const FieldSpec& input, const SeriesState& state);
WindowLayout output_layout(const Extents& output, const SeriesState& state);

}  // namespace ortrain
