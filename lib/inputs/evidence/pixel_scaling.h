#pragma once

#include "inputs/examples.h"

namespace ortrain {

/// Gives examples that are images, in files or in an array of bytes, the normalization of the flag or the
/// record in `format`. If that `is_open`, it finds the one that the model wants, and records it there.
void scale_pixels(const Task& task, bool is_open, Examples& examples, DataOptions& format, const Log& log);

}  // namespace ortrain
