#pragma once

#include <memory>

#include "text/vocabulary.h"

namespace ortrain::text {

/// Byte-pair encoding: starts from a word's characters, and merges neighbours in the order that was learned.
class BytePairs {
public:
    struct Options {
        std::optional<std::string> unknown;  ///< without it, a character that has no token is dropped
        std::string prefix;                  ///< of every token but a word's first
        std::string suffix;                  ///< of a word's last token
        bool fuse_unknown = false;           ///< a run of unknown characters is one token
        bool byte_fallback = false;          ///< a character that has no token is spelled <0xC3><0xA9>
        bool ignore_merges = false;          ///< a word that is a token stays whole
    };

    BytePairs(std::shared_ptr<const Vocabulary> vocabulary, Options options)
        : vocabulary_(std::move(vocabulary)), options_(std::move(options)) {}

    /// Each ranks after those before it.
    void add_merge(std::string_view left, std::string_view right);

    void operator()(std::string_view word, Tokens& all) const;

private:
    struct Merge {
        int32_t rank;
        Id result;
    };

    void spell_characters(std::string_view word, Tokens& tokens) const;
    const Merge* merge_of(Id left, Id right) const;

    std::shared_ptr<const Vocabulary> vocabulary_;
    Options options_;
    std::unordered_map<uint64_t, Merge> merges_;
    int32_t next_rank_ = 0;
};

}  // namespace ortrain::text
