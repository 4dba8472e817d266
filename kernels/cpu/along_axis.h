#pragma once

#include <memory>

#include "program/provider.h"

/// The kernels that take [outer, n, inner] one line of n elements at a time, as a register's lanes (tile.h).
namespace ortrain::cpu {

/// For any type but bool.
std::unique_ptr<PreparedKernel> prepare_cumulate(const Kernel& kernel, int threads);
std::unique_ptr<PreparedKernel> prepare_top_k(const Kernel& kernel, int threads);

}  // namespace ortrain::cpu
