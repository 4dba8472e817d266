#pragma once

#include "kernels/cpu/kernels.h"

namespace ortrain::cpu {

/// Runs a Map whose rows are short, or end in part of a vector, with several rows joined into one. Such are a
/// batch norm's over 24 channels, and a group norm's. Null where that cannot be done, or would not pay.
std::unique_ptr<PreparedKernel> prepare_with_long_rows(const Kernel& kernel, int threads,
                                                       const Prepare& prepare);

}  // namespace ortrain::cpu
