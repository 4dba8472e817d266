#pragma once

#include "data/dataset.h"

namespace ortrain {

/// Reads .npz, .npy, .safetensors or IDX, or a folder of .npy or IDX files. Nothing if the path is none of
/// them.
std::optional<Contents> read_array_files(const std::filesystem::path& path, DataUse use);

}  // namespace ortrain
