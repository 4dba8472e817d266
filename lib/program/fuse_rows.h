#pragma once

#include "program/program.h"

namespace ortrain {

/// Makes one Map of those that reduce rows and those that use the totals: all of a norm, of a softmax, of a
/// loss with its gradient. It is for a GPU, where a row waits for its total in registers or the cache, and
/// comes after every other pass that merges or divides Maps.
void fuse_rows(Program& program);

}  // namespace ortrain
