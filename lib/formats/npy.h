#pragma once

#include <string>
#include <string_view>

#include "formats/stream.h"

namespace ortrain {

constexpr std::string_view npy_magic = "\x93NUMPY";

/// Reads a whole stream in NumPy's format for one array, versions 1 to 3.
Tensor read_npy(Stream& stream);

/// What goes before a tensor's own bytes in that format, which has every type but bfloat16.
std::string npy_header(const Tensor& tensor);

}  // namespace ortrain
