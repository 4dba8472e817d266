#pragma once

#include <vector>

#include "base/tensor.h"
#include "ops/packed_attention.h"

namespace ortrain {

/// What decides how the tokens of one batch are packed. As Values it is computed from the data, and as
/// Tensors it is the result. Each begins with the axes [examples, length].
template <class T>
struct TokenSurvey {
    T is_read;  ///< bools: whether anything but attention needs the token

    /// For each attention's bias, float32 [examples, length, 3]: the first and the last key that a token
    /// sees, and 1 if it sees all between them alike.
    std::vector<T> reaches;

    /// All that may set a token apart from another example's at its position. Nothing where that is unknown.
    std::optional<std::vector<T>> traits;
};

/// The distinct tokens of a batch, as op::PackedAttention takes them.
struct TokenOrder {
    std::vector<int64_t> sources;  ///< of each token: example * length + position
    std::vector<int64_t> places;   ///< of each position: its token, or 0 where it has none
    std::vector<Span> spans;
};

/// Keeps the tokens that are read, and those that they attend to. Examples share a prefix where its tokens
/// have the same traits, and see nothing outside it.
TokenOrder order_tokens(const TokenSurvey<Tensor>& survey);

}  // namespace ortrain
