#pragma once

#include <cublasLt.h>

#include "kernels/cuda/libraries/import.h"

namespace ortrain::cuda {

IMPORT(cublas, cublasLtCreate);
IMPORT(cublas, cublasLtDestroy);
IMPORT(cublas, cublasLtGetStatusString);
IMPORT(cublas, cublasLtMatmul);
IMPORT(cublas, cublasLtMatmulAlgoGetHeuristic);
IMPORT(cublas, cublasLtMatmulDescCreate);
IMPORT(cublas, cublasLtMatmulDescDestroy);
IMPORT(cublas, cublasLtMatmulDescSetAttribute);
IMPORT(cublas, cublasLtMatmulPreferenceCreate);
IMPORT(cublas, cublasLtMatmulPreferenceDestroy);
IMPORT(cublas, cublasLtMatmulPreferenceSetAttribute);
IMPORT(cublas, cublasLtMatrixLayoutCreate);
IMPORT(cublas, cublasLtMatrixLayoutDestroy);
IMPORT(cublas, cublasLtMatrixLayoutSetAttribute);

}  // namespace ortrain::cuda
