#pragma once

#include "text/tokenizer.h"

namespace ortrain {

/// A stretch of an example's text.
struct Passage {
    std::string text;
    bool scored = false;  ///< whether a language model's loss counts its tokens
    bool ends = false;    ///< whether the token that ends a text follows it
};

/// How a conversation is written for a model with no chat template. Only what the assistant says is scored.
struct ChatPattern {
    std::string_view before_role;
    std::string_view after_role;
    std::string_view before_content;
    std::string_view after_content;  ///< empty where the token that ends a text closes the assistant's turn
    std::string_view after_message;

    /// ChatML or Llama 3's where the tokenizer has their tokens, and otherwise "role: content" lines.
    static ChatPattern for_tokenizer(const Tokenizer& tokenizer);

    /// One message, with {role} and {content} in it.
    std::string pattern() const;

    /// What the assistant says is scored, unless it is not to be `learnt`.
    void add_message(std::string_view role, std::string_view content, bool learnt,
                     std::vector<Passage>& passages) const;
};

}  // namespace ortrain
