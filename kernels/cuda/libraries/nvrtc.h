#pragma once

#include <nvrtc.h>

#include "kernels/cuda/libraries/import.h"

namespace ortrain::cuda {

IMPORT(nvrtc, nvrtcCompileProgram);
IMPORT(nvrtc, nvrtcCreateProgram);
IMPORT(nvrtc, nvrtcDestroyProgram);
IMPORT(nvrtc, nvrtcGetCUBIN);
IMPORT(nvrtc, nvrtcGetCUBINSize);
IMPORT(nvrtc, nvrtcGetErrorString);
IMPORT(nvrtc, nvrtcGetNumSupportedArchs);
IMPORT(nvrtc, nvrtcGetPTX);
IMPORT(nvrtc, nvrtcGetPTXSize);
IMPORT(nvrtc, nvrtcGetProgramLog);
IMPORT(nvrtc, nvrtcGetProgramLogSize);
IMPORT(nvrtc, nvrtcGetSupportedArchs);
IMPORT(nvrtc, nvrtcVersion);

}  // namespace ortrain::cuda
