#pragma once

#include <memory>

#include "text/vocabulary.h"

namespace ortrain::text {

/// BERT's model: takes the longest token that fits, again and again.
struct WordPiece {
    std::shared_ptr<const Vocabulary> vocabulary;
    std::string unknown;  ///< stands for a whole word that is too long, or cannot be spelled
    std::string prefix;   ///< of every token but a word's first
    int64_t most_characters;

    void operator()(std::string_view word, Tokens& tokens) const;
};

}  // namespace ortrain::text
