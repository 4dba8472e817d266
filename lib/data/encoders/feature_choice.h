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

// The steps of that.

/// Each column as a number, a date or one-hot, before the model's width has its say. An empty one has no
/// width, and one with a missing value is flagged.
Features describe_columns(const Records& records, Records::Columns columns,
                          const ColumnStatistics& statistics, const DataOptions& options);

/// The likeliest encoding of those that fills the shape, if any does.
std::optional<Features> fit_features(const Features& all, const Extents& shape, Reading& reading);

/// Settles what a missing amount is filled with, and perhaps how amounts are scaled.
void learn_scale(Feature& feature, ColumnStatistics::Spread spread, bool standardises);

void note_encodings(const Features& features, bool are_standardised, Reading& reading);

/// Whether it is named like the number of a row.
bool is_key(const Feature& feature);

/// With their flags.
int64_t width_of(const Features& features);

/// The input's shape for so many features, if it can take them.
std::optional<Extents> shape_for(Extents wanted, int64_t width);

/// For features that the input cannot take.
Error misfit(const Features& features, const FieldSpec& input);

}  // namespace ortrain
