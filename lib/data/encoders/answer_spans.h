#pragma once

#include "data/reading.h"
#include "data/records.h"

namespace ortrain {

/// 1 for each token of the context, where an answer may lie.
constexpr const char* in_context_field = "in_context";

/// The places of the first answer's first and last token. Both are 0 in a window that does not hold it.
constexpr std::array answer_fields{"start_positions", "end_positions"};

/// Makes an example of each question with each window on its context. Windows share `overlap` tokens, or by
/// default a quarter of their length. The originals are Questions.
void encode_answer_spans(const Records& records, std::optional<int64_t> overlap, Reading& reading);

}  // namespace ortrain
