#pragma once

#include <cuda_runtime_api.h>

#include "kernels/cuda/libraries/import.h"

namespace ortrain::cuda {

IMPORT(cudart, cudaDeviceGetAttribute);
IMPORT(cudart, cudaDeviceGetStreamPriorityRange);
IMPORT(cudart, cudaEventCreateWithFlags);
IMPORT(cudart, cudaEventDestroy);
IMPORT(cudart, cudaEventQuery);
IMPORT(cudart, cudaEventRecord);
IMPORT(cudart, cudaEventSynchronize);
IMPORT(cudart, cudaFree);
IMPORT(cudart, cudaFreeHost);
IMPORT(cudart, cudaGetDevice);
IMPORT(cudart, cudaGetDeviceCount);
IMPORT(cudart, cudaGetErrorString);
IMPORT(cudart, cudaGetLastError);
IMPORT(cudart, cudaGraphDestroy);
IMPORT(cudart, cudaGraphExecDestroy);
IMPORT(cudart, cudaGraphInstantiate);
IMPORT(cudart, cudaGraphLaunch);
IMPORT(cudart, cudaHostAlloc);
IMPORT(cudart, cudaLaunchKernel);
IMPORT(cudart, cudaLibraryGetKernel);
IMPORT(cudart, cudaLibraryLoadData);
IMPORT(cudart, cudaLibraryUnload);
IMPORT(cudart, cudaMalloc);
IMPORT(cudart, cudaMemGetInfo);
IMPORT(cudart, cudaMemcpyAsync);
IMPORT(cudart, cudaSetDevice);
IMPORT(cudart, cudaStreamBeginCapture);
IMPORT(cudart, cudaStreamCreateWithFlags);
IMPORT(cudart, cudaStreamCreateWithPriority);
IMPORT(cudart, cudaStreamDestroy);
IMPORT(cudart, cudaStreamEndCapture);
IMPORT(cudart, cudaStreamSynchronize);
IMPORT(cudart, cudaStreamWaitEvent);

}  // namespace ortrain::cuda
