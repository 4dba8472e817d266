#pragma once

#include "data/reading.h"

namespace ortrain {

/// Tokenised examples, end to end.
struct Tokens {
    std::vector<int32_t> ids;
    std::vector<uint8_t> tags;  ///< for each id: its token type, or for a language model whether it is scored
    std::vector<int64_t> starts{0};

    int64_t examples() const { return std::ssize(starts) - 1; }
    int64_t length(int64_t row) const { return starts[row + 1] - starts[row]; }
    std::vector<int32_t> lengths() const;
};

/// Tokens with how they are padded, which is on the right.
struct PaddedTokens {
    Tokens tokens;
    int32_t padding;
    int64_t longest;                   ///< to which they are padded, unless a batch asks for less
    std::optional<int> ragged_length;  ///< among the data set's, if batches may ask
    bool has_scores;                   ///< whether the tags are those of a language model

    std::vector<RaggedAxis> ragged_axes() const;
    int64_t length_for(const Selection& selection) const;
};

/// A number for each token.
struct TokenValues {
    /// Sets those of one example, which are all the filler at first.
    std::function<void(int64_t row, const Selection& selection, std::span<int32_t> values)> fill;
    int32_t filler = 0;
    int32_t largest_id = 0;  ///< where they are tokens
    bool is_random = false;
};

/// It is padded as the tokens are.
std::shared_ptr<const LazyArray> array_beside(std::shared_ptr<const PaddedTokens> padded, TokenValues values);

/// The name of the model's input of token ids, once fixed_length() has found that it has one.
std::string ids_input(const Reading& reading);

/// The length that the model's inputs of tokens declare, unless they leave it open.
std::optional<int64_t> fixed_length(const Reading& reading);

bool takes_mask(const Reading& reading);

/// Adds a lazy array for each of the model's inputs, and for a language model's labels, with the prefix
/// before its name.
void add_token_arrays(const std::shared_ptr<const PaddedTokens>& padded, const std::string& prefix,
                      Reading& reading);

}  // namespace ortrain
