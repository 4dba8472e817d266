#pragma once

#include "base/tensor.h"
#include "base/wording.h"
#include "text/token.h"

namespace ortrain {

/// The originals of questions about texts, with which a model's choice of tokens becomes an answer.
struct Questions {
    struct Context {
        std::string text;
        std::vector<text::Span> spans;  ///< of its tokens
    };

    struct Question {
        std::string name;
        size_t context = 0;
        Names answers;
    };

    /// One example.
    struct Window {
        size_t question = 0;
        int64_t shift = 0;  ///< from a token's place in the example to its place in the context
    };

    /// The columns of a window's best answer. Scores are sums of a start's and an end's logit.
    enum Column : uint8_t { First, Last, Score, ScoreOfNone, LogTotal, Columns };

    struct Answer {
        size_t question = 0;
        std::string_view text;  ///< within its context. Empty for none
        double probability = 0;
    };

    /// The best for each question, from a row of float32 for each of `examples`, which ascend. It is none
    /// where every window rates that above it.
    std::vector<Answer> answers_from(const Tensor& rows, std::span<const int64_t> examples) const;

    std::vector<Context> contexts;
    std::vector<Question> questions;
    std::vector<Window> windows;
    bool teach_to_abstain = false;  ///< whether they are trained on, and some have no answer
};

}  // namespace ortrain
