#pragma once

#include <filesystem>
#include <vector>

#include "kernels/cuda/libraries/nvidia_library.h"

namespace ortrain::cuda {

using Paths = std::vector<std::filesystem::path>;

/// The absolute path of the library, from the places that docs/gpu.md lists. None depends on the working
/// folder. One that is nowhere is an Error of the kind Unsupported, which says how to install it.
std::filesystem::path find_library(const NvidiaLibrary& library);

/// Those of a folder's entries whose names match a glob, sorted.
Paths entries_matching(const std::filesystem::path& folder, std::string_view pattern);

}  // namespace ortrain::cuda
