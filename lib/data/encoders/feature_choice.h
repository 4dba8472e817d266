#pragma once

#include "data/encoders/column_statistics.h"
#include "data/reading.h"

namespace ortrain {

/// The columns that may be features: those that the flags name, or all that have no other use.
Records::Columns candidate_columns(const Records& records, const Records::Columns& labels,
                                   const Reading& reading);

/// The likeliest encoding of those columns that gives the input's width. The statistics must have them.
Features choose_features(const Records& records, const Records::Columns& candidates,
                         const ColumnStatistics& statistics, const FieldSpec& input, Reading& reading);

int64_t width_of(const Features& features);

/// The input's shape for so many features, if it can take them.
std::optional<Extents> shape_for(Extents wanted, int64_t width);

/// For features that the input cannot take.
Error misfit(const Features& features, const FieldSpec& input);

}  // namespace ortrain
