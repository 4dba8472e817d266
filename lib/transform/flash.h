#pragma once

#include <functional>

#include "graph/graph.h"

namespace ortrain {

/// The values, with attention made op::FlashAttention where it multiplies fp16 or bf16: in a model of such a
/// type, or where `activations` is one. That takes in any dropout on its probabilities. Attention whose bias
/// depends on a weight that `is_trained` stays as it is. It comes before autodiff.
Values use_flash_attention(Inputs values, DType activations, const std::function<bool(Value)>& is_trained);

}  // namespace ortrain
