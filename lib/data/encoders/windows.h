#pragma once

#include "data/encoders/text_encoder.h"

namespace ortrain {

/// Makes examples of records that may be too long for the model: one for each window on a record's tokens.
class Windows {
public:
    explicit Windows(Reading& reading) : reading_(reading), text_(reading) {}

    const Tokenizer& tokenizer() const { return text_.tokenizer(); }
    int64_t max_length() const { return text_.max_length(); }

    /// How many tokens a window has beside the special ones. Too few is an Error.
    size_t room(bool for_a_pair) const;

    void begin_record(int64_t line);

    /// `marks` has a number for each token.
    void add(const Tokenizer::Encoding& window, std::span<const int32_t> marks);

    /// Adds the model's inputs, and unless it has no name a field of the marks, which is padded with
    /// `filler`. `what` a record is, is for a note.
    std::shared_ptr<const PaddedTokens> finish(std::string_view what, const std::string& field,
                                               int32_t filler);

private:
    Reading& reading_;
    TextEncoder text_;
    Tokens tokens_;
    SpillVector<int32_t> marks_;
    int64_t records_ = 0;
    int64_t line_ = 0;
};

}  // namespace ortrain
