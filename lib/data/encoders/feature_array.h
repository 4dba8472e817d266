#pragma once

#include "data/encoders/table_labels.h"

namespace ortrain {

/// Adds the lazy array of `reading.settled.features` for the input, and the labels in the same pass.
void add_feature_array(const Records& records, const ColumnStatistics& statistics, TableLabels& labels,
                       const FieldSpec& input, Reading& reading);

}  // namespace ortrain
