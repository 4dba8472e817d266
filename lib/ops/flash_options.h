#pragma once

#include "base/dtype.h"

namespace ortrain {

/// The attributes of op::FlashAttention, which its kernel shares.
struct FlashOptions {
    DType factors = DType::BF16;  ///< or fp16
    double scale = 1;
    bool is_causal = false;  ///< query i sees the keys up to i
    bool has_bias = false;

    /// The share of the probabilities that become zero, while the others grow to make up for them. Which they
    /// are is each provider's own function of the seed and the shapes, and the same in both passes.
    double dropout = 0;

    bool operator==(const FlashOptions&) const = default;
};

}  // namespace ortrain
