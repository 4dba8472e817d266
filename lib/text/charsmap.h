#pragma once

#include <optional>

#include "text/text.h"

namespace ortrain::text {

/// SentencePiece's compiled rules of normalization, which tokenizer.json calls Precompiled: a double-array
/// trie from what is replaced to where its replacement starts, and the replacements, each ended by a zero.
class CharsMap {
public:
    /// One that could lead outside itself is an Error.
    explicit CharsMap(std::string_view base64);

    Text operator()(TextView text) const;

private:
    /// A node or a value of the trie, as Darts-clone packs them.
    struct Unit {
        uint32_t bits;

        bool is_value() const { return bits >> 31; }
        uint32_t value() const { return bits & 0x7FFF'FFFF; }
        bool is_reached_by(uint8_t byte) const { return !is_value() && (bits & 0xFF) == byte; }
        bool has_value() const { return bits & 0x100; }
        uint32_t offset() const { return bits >> 10 << (bits & 0x200 ? 8 : 0); }
    };

    void validate() const;

    /// For the shortest rule that `text` starts with.
    std::optional<std::string_view> replacement_of(std::string_view text) const;

    std::vector<Unit> units_;
    std::string replacements_;
};

}  // namespace ortrain::text
