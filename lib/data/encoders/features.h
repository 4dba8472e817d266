#pragma once

#include "data/reading.h"
#include "data/records.h"

namespace ortrain {

/// Makes the model's one input of a table's numbers and categories, and the labels. The records have no
/// lists.
void encode_features(const Records& records, Reading& reading);

}  // namespace ortrain
