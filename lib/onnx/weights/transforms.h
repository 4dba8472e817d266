#pragma once

#include <optional>
#include <string_view>

#include "base/tensor.h"

namespace ortrain {

/// Which fixed transform a tensor is, if its elements follow a formula that no learnt weight would: "a
/// Fourier basis". Kernels are those of a convolution, [out, in, taps...].
std::optional<std::string_view> fixed_transform(const Tensor& tensor, bool is_kernel);

}  // namespace ortrain
