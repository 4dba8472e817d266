#pragma once

#include <filesystem>

#include "base/tensor.h"

namespace ortrain {

/// Reads the one array in a file of MNIST's format, plain or compressed with gzip.
Tensor read_idx(const std::filesystem::path& path);

}  // namespace ortrain
