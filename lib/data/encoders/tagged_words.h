#pragma once

#include "data/reading.h"
#include "data/records.h"

namespace ortrain {

/// For each example, the place of each word's first token, and then -1. A word that has no token has -1 too.
constexpr const char* word_starts_field = "word_starts";

/// The originals of data that is only predicted on: the words of each example.
using WordsByExample = std::vector<Names>;

/// Sentences as lists of words, with a tag for each. "labels" has it at the word's first token. A long
/// sentence is cut between words into several examples.
void encode_tagged_words(const Records& records, Reading& reading);

}  // namespace ortrain
