#pragma once

#include <memory>
#include <unordered_set>

#include "text/added_tokens.h"
#include "text/decoders.h"
#include "text/normalizers.h"
#include "text/splitters.h"

namespace ortrain::text {

/// One part of a framed input.
struct Slot {
    enum class Kind { Special, First, Second };

    Kind kind;
    Id type_id = 0;
    Ids special;
};

/// How one text, and a pair, lie between special tokens.
struct Frames {
    std::vector<Slot> single;
    std::vector<Slot> pair;
};

/// Takes the spaces at a token's ends out of its span.
struct Trim {
    bool spares_first_space;  ///< of the input, which the pre-tokenizer is taken to have added
};

/// What a tokenizer.json describes. Text passes through the stages in this order.
struct Pipeline {
    AddedTokens raw_tokens;
    std::vector<Normalizer> normalizers;
    AddedTokens normalized_tokens;
    std::vector<Splitter> splitters;
    WordModel model;
    std::vector<Trim> trims;
    Frames frames;
    std::vector<Decoder> decoders;

    bool needs_origins = false;  ///< even for the ids
    bool is_byte_level = false;

    std::shared_ptr<const Vocabulary> vocabulary;  ///< the model's
    Vocabulary added;
    std::unordered_set<Id> special;
    std::optional<Id> padding;
};

Pipeline parse_pipeline(std::string_view text);

}  // namespace ortrain::text
