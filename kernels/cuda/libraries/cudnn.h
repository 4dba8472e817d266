#pragma once

#include <cudnn.h>

#include "kernels/cuda/libraries/import.h"

namespace ortrain::cuda {

IMPORT(cudnn, cudnnBackendCreateDescriptor);
IMPORT(cudnn, cudnnBackendDestroyDescriptor);
IMPORT(cudnn, cudnnBackendExecute);
IMPORT(cudnn, cudnnBackendFinalize);
IMPORT(cudnn, cudnnBackendGetAttribute);
IMPORT(cudnn, cudnnBackendSetAttribute);
IMPORT(cudnn, cudnnCreate);
IMPORT(cudnn, cudnnDestroy);
IMPORT(cudnn, cudnnGetErrorString);
IMPORT(cudnn, cudnnGetLastErrorString);
IMPORT(cudnn, cudnnGetVersion);
IMPORT(cudnn, cudnnSetStream);

}  // namespace ortrain::cuda
