#pragma once

#include "inputs/examples.h"

namespace ortrain {

/// For classes that were numbered by sorting their names, since nothing gave their order. It is an Error
/// where the model plainly knows them in another: training would then turn the meaning of its outputs round.
void check_class_order(const Task& task, const Examples& examples, int threads);

}  // namespace ortrain
