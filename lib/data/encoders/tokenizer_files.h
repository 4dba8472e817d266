#pragma once

#include "data/reading.h"
#include "text/tokenizer.h"

namespace ortrain {

/// A folder's tokenizer.json, or else its vocab.txt. A file is itself.
std::filesystem::path tokenizer_file(const std::filesystem::path& given);

/// The text of a tokenizer.json, which for a vocab.txt is made from it and the settings beside it.
std::string tokenizer_json(const std::filesystem::path& file);

/// Whether the model or its loss asks for token ids.
bool takes_tokens(const DataNeeds& needs);

/// Whether there is a tokenizer: from --tokenizer, from training, or beside a model that takes tokens.
bool takes_text(const Reading& reading);

/// For a model that takes tokens, where there is no tokenizer.
Error missing_tokenizer();

/// That tokenizer. It settles the record's copy of it, and the tokens that end and pad a text.
Tokenizer open_tokenizer(Reading& reading);

/// Those beside --tokenizer where they have a tokenizer_config.json or a chat template, and else the model's.
ModelFiles chat_files(const Reading& reading);

/// The most tokens that the tokenizer's files allow, if they say.
std::optional<int64_t> stated_token_limit(const Reading& reading);

/// What sentence-transformers saves beside a model, in sentence_bert_config.json.
struct SentenceSettings {
    std::optional<int64_t> max_length;
    bool lowercase = false;
};

/// Nothing for the built-in layouts: the file is about embeddings, and not about a classifier on the same
/// model.
SentenceSettings sentence_settings(const Reading& reading);

}  // namespace ortrain
