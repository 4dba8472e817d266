#pragma once

#include "data/reading.h"

namespace ortrain {

/// Makes the arrays of labels that BCE will read lie from 0 to 1. Two other values, such as -1 and 1, become
/// 0 and 1 as two classes do, and any more are an Error.
void settle_binary_arrays(Reading& reading);

}  // namespace ortrain
