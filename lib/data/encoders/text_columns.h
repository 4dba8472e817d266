#pragma once

#include <array>

#include "data/reading.h"
#include "data/records.h"

namespace ortrain {

/// The usual names of columns, the likeliest first.
constexpr std::array<std::string_view, 5> text_column_names{"text", "sentence", "content", "body", "review"};
constexpr std::array<std::string_view, 2> prompt_column_names{"prompt", "question"};
constexpr std::array<std::string_view, 3> response_column_names{"response", "completion", "answer"};

/// For messages about a record that fits none.
constexpr std::string_view language_layouts =
    "'text'; 'messages'; 'conversations'; 'prompt' and 'completion'; 'instruction', 'input' and 'output'; or "
    "with --task dpo 'prompt', 'chosen' and 'rejected'";

/// Those of a prompt and its response: as the flags say, as in training, or by a usual name.
std::array<std::optional<size_t>, 2> find_pair_columns(const Records& records, const Reading& reading);

/// As the flags say, as in training, by a usual name, or the only one that has no other use.
Records::Columns choose_text_columns(const Records& records, const Records::Columns& labels,
                                     Reading& reading);

}  // namespace ortrain
