#pragma once

#include <memory>

#include "text/vocabulary.h"

namespace ortrain::text {

/// SentencePiece's model: of all ways to spell a word, the most probable (Kudo, 2018).
class Unigram {
public:
    /// `scores` are log-probabilities, one for each id. With `byte_fallback`, what has no token is spelled
    /// <0xC3><0xA9>.
    Unigram(std::shared_ptr<const Vocabulary> vocabulary, std::vector<double> scores,
            std::optional<Id> unknown, bool byte_fallback);

    void operator()(std::string_view word, Tokens& tokens) const;

private:
    static constexpr Id none = -1;

    /// Of a trie. A node's children end where those of the next node start.
    struct Node {
        uint32_t first_child = 0;
        Id token = none;
    };

    /// The last token of the best spelling of a word up to some place.
    struct Step {
        double score = 0;  ///< of that whole spelling
        size_t begin = 0;
        Id token = none;
    };

    void build_trie();
    std::vector<Step> viterbi(std::string_view word) const;
    void spell_unknown(std::string_view word, Span run, Tokens& tokens) const;

    std::shared_ptr<const Vocabulary> vocabulary_;
    std::vector<double> scores_;
    std::optional<Id> unknown_;
    double unknown_score_ = 0;
    bool byte_fallback_;
    std::vector<Node> nodes_;
    std::string labels_;  ///< the byte that leads to each node
};

}  // namespace ortrain::text
