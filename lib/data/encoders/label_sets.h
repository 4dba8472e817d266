#pragma once

#include "data/reading.h"
#include "data/records.h"

namespace ortrain {

/// Whether the columns are the items of a list that names any number of classes, such as ["sea", "birds"] or
/// [4, 17], and not a number for each of the model's outputs.
bool are_label_sets(const Records& records, const Records::Columns& columns, const Reading& reading);

/// Adds the array "labels", with a 0 or a 1 for each row and class.
void encode_label_sets(const Records& records, const Records::Columns& columns, Reading& reading);

}  // namespace ortrain
