#pragma once

#include "data/encoders/text_settings.h"
#include "data/model_files.h"
#include "text/tokenizer.h"

namespace ortrain {

/// What a language model is to continue, to answer a user.
struct ChatPrompt {
    Tokenizer::Ids ids;
    std::optional<int32_t> end_id;  ///< the token that ends the assistant's turn
};

/// As training writes a conversation: by the template or the built-in pattern in the record, or else by the
/// template among the model's files. Nothing where the model has none of those. `text` is the record, or
/// what open_tokenizer() settled. An empty system prompt is none.
std::optional<ChatPrompt> chat_prompt(const ModelFiles& files, const TextState& text,
                                      const Tokenizer& tokenizer, std::string_view prompt,
                                      std::string_view system = {});

/// The record's template, or else that of the files. None where the record has a built-in pattern.
std::optional<ChatSource> find_chat_source(const ModelFiles& files, const TextState& text);

}  // namespace ortrain
