#pragma once

#include <cuda_runtime_api.h>

#include <memory>

#include "program/collectives.h"

namespace ortrain {

/// The entry of the nccl plugin. The calling thread has its GPU current, and `kernels` is the stream that the
/// collectives are ordered in.
using MakeNcclCollectives = std::unique_ptr<Collectives>(World& world, std::shared_ptr<CUstream_st> kernels);

}  // namespace ortrain
