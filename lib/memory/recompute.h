#pragma once

#include "program/program.h"

/// Recomputation frees a buffer early, and makes it again for its later readers. It is for Programs whose
/// Maps have one output each. Results do not change: random numbers repeat, and no state is written twice.
namespace ortrain {

/// Where it costs next to nothing: what one Map makes of buffers that are kept anyway, such as the output of
/// an activation or a norm, the random numbers of dropout, and a matmul that widens a few channels.
void recompute_cheaply(Program& program);

/// Whatever takes the least time for each byte, until the peak has fallen by `bytes` or can fall no further.
/// Returns how many buffers are made twice.
int recompute_to_save(Program& program, int64_t bytes);

}  // namespace ortrain
