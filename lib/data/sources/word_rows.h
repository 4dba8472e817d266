#pragma once

#include <array>
#include <memory>

#include "data/records.h"

namespace ortrain {

constexpr std::array<std::string_view, 4> word_column_names{"tokens", "words", "token", "word"};
constexpr std::array<std::string_view, 8> tag_column_names{"ner_tags", "tags", "labels", "ner",
                                                           "pos_tags", "upos", "tag",    "ner_tag"};

/// For a table with one word in each row: its sentences, with a list in each column. Null for any other
/// table. The source must outlive the result.
///
/// A column such as sentence_id tells the sentences apart, or else empty rows do. Tagged words with neither
/// are an Error.
std::unique_ptr<Records> join_word_rows(const Records& source, size_t words, bool are_tagged);

}  // namespace ortrain
