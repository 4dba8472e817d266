#pragma once

#include "kernels/cpu/matrix.h"

/// What attention does to a block of scores between its matmuls. The rows are padded to whole cache lines.
namespace ortrain::cpu {

/// The keys that any of these rows of biases lets through, from a multiple of `unit` on. A causal mask hides
/// half. The padding holds -inf.
Range visible_keys(const Matrix& bias, int64_t unit);

/// Turns scores, whose padding holds -inf, into weights.
void softmax_rows(const Matrix& scores, bool zero_if_all_masked);

/// Turns the gradient of the weights into that of their scores, times `scale`.
void softmax_gradient_rows(const Matrix& weights, const Matrix& slopes, float scale);

}  // namespace ortrain::cpu
