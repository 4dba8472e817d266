#pragma once

#include <filesystem>
#include <map>

#include "base/tensor.h"

namespace ortrain {

/// Atomically writes an .onnx_adapter: values that ONNX Runtime feeds to the inputs of these names while the
/// adapter is active.
void write_ort_adapter(const std::filesystem::path& path, const std::map<std::string, Tensor>& inputs);

}  // namespace ortrain
