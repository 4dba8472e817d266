#pragma once

#include "data/reading.h"
#include "data/records.h"

namespace ortrain {

/// Examples for a language model: documents, prompts and responses, or conversations.
void encode_language_texts(const Records& records, Reading& reading);

/// The same from a file with no columns, which is one document.
void encode_document(std::string_view text, Reading& reading);

}  // namespace ortrain
