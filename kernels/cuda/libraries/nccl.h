#pragma once

#include "kernels/cuda/libraries/cudart.h"

// Only after those imports, since this brings templates that overload some of their names.
#include <nccl.h>

namespace ortrain::cuda {

IMPORT(nccl, ncclAllGather);
IMPORT(nccl, ncclAllReduce);
IMPORT(nccl, ncclCommAbort);
IMPORT(nccl, ncclCommDestroy);
IMPORT(nccl, ncclCommGetAsyncError);
IMPORT(nccl, ncclCommInitRank);
IMPORT(nccl, ncclGetErrorString);
IMPORT(nccl, ncclGetUniqueId);
IMPORT(nccl, ncclReduceScatter);

}  // namespace ortrain::cuda
