#pragma once

#include <memory>

#include "program/provider.h"

namespace ortrain {

/// Kernels written with Highway, on a pool of threads. Zero threads means usable_cores().
std::unique_ptr<Provider> make_cpu_provider(int threads = 0);

}  // namespace ortrain
