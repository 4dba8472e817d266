#pragma once

#include "data/reading.h"
#include "formats/spill_buffer.h"

namespace ortrain {

/// Tokenised examples, end to end.
class Tokens {
public:
    using Ids = std::vector<int32_t>;

    /// Each id has a tag: its token type, or for a language model whether it is scored.
    void append(std::span<const int32_t> ids, std::span<const int32_t> tags);

    /// Makes an example of the tokens that are in none yet, or of the first so many.
    void end_example(int64_t most = INT64_MAX) { starts_.push_back(starts_.back() + std::min(most, open())); }
    int64_t open() const { return size() - starts_.back(); }

    void add_example(std::span<const int32_t> ids, std::span<const int32_t> tags) {
        append(ids, tags);
        end_example();
    }

    int64_t size() const { return ids_.size(); }
    int64_t examples() const { return std::ssize(starts_) - 1; }
    int64_t start(int64_t row) const { return starts_[row]; }
    int64_t length(int64_t row) const { return starts_[row + 1] - starts_[row]; }
    std::vector<int32_t> lengths() const;

    Ids ids(int64_t row) const { return ids_.slice(starts_[row], starts_[row + 1]); }
    std::vector<uint8_t> tags(int64_t row) const { return tags_.slice(starts_[row], starts_[row + 1]); }

    int32_t largest_id() const { return largest_id_; }
    int32_t largest_tagged_id() const { return largest_tagged_id_; }
    int32_t largest_tag() const { return largest_tag_; }

    /// Adds them to the data's hash and memory.
    void account_in(Contents& contents) const;

private:
    SpillVector<int32_t> ids_;
    SpillVector<uint8_t> tags_;
    std::vector<int64_t> starts_{0};
    int32_t largest_id_ = 0;
    int32_t largest_tagged_id_ = 0;
    int32_t largest_tag_ = 0;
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
