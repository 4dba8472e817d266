#pragma once

#include "data/encoders/collector.h"

namespace ortrain {

/// Turns texts into the model's inputs of tokens. The tokenizer and the length come from the flags, the
/// record or the model's files, and go into the record.
class TextEncoder {
public:
    explicit TextEncoder(Reading& reading);

    const Tokenizer& tokenizer() const { return tokenizer_; }
    int64_t max_length() const { return max_length_; }

    /// Adds the fields for examples that are tokenised and cut already.
    std::shared_ptr<const PaddedTokens> add_fields(Tokens tokens, Collector::Form form,
                                                   const std::string& prefix = "");

    /// Adds a field for each of the model's inputs, with the prefix before its name, and one ragged length
    /// for them all. An empty text is an Error with its line.
    void encode(const Records& records, size_t column, const std::string& prefix = "");

    /// The same for examples of any form, which `fill` adds to the collector.
    void encode(Collector::Form form, const std::function<void(Collector&)>& fill,
                const std::string& prefix = "");

    /// Several texts for each example, of the form Joined, which share one ragged length. `fill` adds those
    /// of one prefix, for the rows that are not left out. A row that any of them leaves out is left out of
    /// all.
    void encode_alternatives(const Names& prefixes, const std::function<void(Collector&, size_t)>& fill);

private:
    void settle_common_length(int64_t shortest, int64_t longest);

    Reading& reading_;
    std::optional<int64_t> fixed_length_;
    Tokenizer tokenizer_;
    bool is_length_open_;  ///< neither a flag nor the record gives it
    int64_t max_length_;
    std::vector<std::shared_ptr<PaddedTokens>> encoded_;
};

/// A cell's text as it is written. An empty one is an Error.
std::string text_at(const Records& records, const Records::Row& row, size_t column);

}  // namespace ortrain
