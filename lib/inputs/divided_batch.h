#pragma once

#include "inputs/examples.h"

namespace ortrain {

/// Refuses to let --accumulate or ranks divide a batch, unless the graph proves that the parts add up to the
/// whole. Batch norms are exempt: they see one part at a time, as in PyTorch.
void check_divisible(const Examples& examples);

}  // namespace ortrain
