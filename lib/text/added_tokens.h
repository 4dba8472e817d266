#pragma once

#include <map>

#include "text/text.h"
#include "text/vocabulary.h"

namespace ortrain::text {

struct AddedToken {
    Id id;
    bool takes_space_before;
    bool takes_space_after;
    bool whole_word_only;
    bool is_special;
};

/// Tokens that are cut out of the text as they are, before it is split into words.
class AddedTokens {
public:
    /// Of two with the same spelling, the first counts.
    void add(std::string_view spelling, AddedToken token);

    /// Calls `take` in turn on each token with the text that it took, and without one on what lies between.
    /// No special token is seen where its origin overlaps one of `literal`.
    void cut(TextView whole, std::span<const Span> literal,
             const std::function<void(TextView part, std::optional<Id> token)>& take) const;

private:
    struct Node {
        std::map<char, size_t> children;
        std::optional<AddedToken> token;
    };

    /// The longest token that starts at `begin`, and its length.
    std::pair<const AddedToken*, size_t> longest_at(TextView text, size_t begin,
                                                    std::span<const Span> literal) const;

    std::vector<Node> trie_{1};
};

}  // namespace ortrain::text
