#pragma once

#include "data/reading.h"
#include "data/records.h"

namespace ortrain {

/// Preference data marks each completion as good or bad in a column `label`, and a language model is to learn
/// only the good ones. A `label` of 0 and 1, or yes and no, may as well be a class. That is an Error unless a
/// flag says which.
void leave_out_rejected(const Records& records, Reading& reading);

}  // namespace ortrain
