#pragma once

#include <filesystem>
#include <map>
#include <string>

#include "base/tensor.h"

namespace ortrain {

/// Tensors by name, as an .npz file holds them.
using Arrays = std::map<std::string, Tensor>;

/// Reads what numpy.savez or numpy.savez_compressed wrote. Arrays of anything but numbers are an Error.
Arrays read_npz(const std::filesystem::path& path);

/// Writes a file that numpy.load reads, whole or not at all. NumPy has no bfloat16, so that becomes float32.
void write_npz(const std::filesystem::path& path, const Arrays& arrays);

}  // namespace ortrain
