#pragma once

#include "data/reading.h"
#include "data/records.h"

namespace ortrain {

/// Makes each row's text, or pair of texts, an example with its labels. The records have no lists.
void encode_labelled_texts(const Records& records, Reading& reading);

}  // namespace ortrain
