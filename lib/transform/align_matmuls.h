#pragma once

#include "graph/graph.h"

namespace ortrain {

/// The values, with the odd extents of large weights padded to multiples of 8, without which tensor cores run
/// at a fraction of their rate. GPT-2's 50,257 words are the usual case. A factor is padded once for all its
/// matmuls, and by the kernel that makes it. It comes after autodiff.
Values align_matmuls(Inputs values);

}  // namespace ortrain
