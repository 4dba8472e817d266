#pragma once

#include "base/tensor.h"

/// What a stored tensor's own elements give away.
namespace ortrain {

/// Whether the tensor has elements, and all have the same bits.
bool is_uniform(const Tensor& tensor);

/// Some element is large enough to hide a score from a softmax, and the others are all alike.
bool is_additive_mask(const Tensor& tensor);

/// Zeros and ones, and some of each.
bool is_binary(const Tensor& tensor);

/// As the slopes of ALiBi are. Just over half of it decides, since a second series may fill it up.
bool is_geometric_series(const Tensor& tensor);

/// Whether the tensor's first column is the sine or cosine of the row number, as in rotary and sinusoidal
/// position tables.
bool is_sinusoid_table(const Tensor& tensor);

/// Of a matrix.
Tensor transposed(const Tensor& matrix);

/// Bit for bit, and without a third copy of the matrix.
bool is_transpose_of(const Tensor& a, const Tensor& b);

}  // namespace ortrain
