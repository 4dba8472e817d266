#pragma once

#include "data/reading.h"
#include "data/records.h"

namespace ortrain {

/// The column "messages", if it holds lists of records with roles.
std::optional<size_t> find_conversations(const Records& records);

/// Makes each conversation that is not left out an example for a language model, which is scored on what the
/// assistant says.
void encode_conversations(const Records& records, size_t column, Reading& reading);

}  // namespace ortrain
