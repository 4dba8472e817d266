#include "text/charsmap.h"

#include <algorithm>
#include <cstring>

#include "base/error.h"

namespace ortrain::text {
namespace {

Error damaged(std::string_view how) {
    return bad_input("its precompiled_charsmap {}; download or save the tokenizer again", how);
}

std::string from_base64(std::string_view text) {
    constexpr std::string_view digits = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
    std::string bytes;
    uint32_t bits = 0;
    int held = 0;
    for (const char digit : text.substr(0, text.find_last_not_of('=') + 1)) {
        const size_t value = digits.find(digit);
        if (value == std::string_view::npos) throw damaged("is not base64");
        bits = bits << 6 | value;
        held += 6;
        if (held < 8) continue;
        held -= 8;
        bytes += static_cast<char>(bits >> held);
    }
    return bytes;
}

/// Character by character, and the last takes up what is left of `old`.
void replace(std::string_view old, std::string_view replacement, std::vector<Edit>& edits) {
    uint32_t left = count_characters(old);
    for (size_t at = 0; at < replacement.size();) {
        edits.push_back({next_character(replacement, at), std::min(left, 1U)});
        left -= edits.back().replaces;
    }
    if (!edits.empty()) edits.back().replaces += left;
}

}  // namespace

CharsMap::CharsMap(std::string_view base64) {
    const std::string bytes = from_base64(base64);
    uint32_t trie_size = 0;
    if (bytes.size() >= sizeof trie_size) std::memcpy(&trie_size, bytes.data(), sizeof trie_size);
    if (trie_size < sizeof(Unit) || trie_size > bytes.size() - sizeof trie_size)
        throw damaged("is cut short");
    units_.resize(trie_size / sizeof(Unit));
    const size_t used = units_.size() * sizeof(Unit);
    std::memcpy(units_.data(), bytes.data() + sizeof trie_size, used);
    replacements_ = bytes.substr(sizeof trie_size + used);
    validate();
}

void CharsMap::validate() const {
    if (first_invalid_byte(replacements_) != std::string::npos) throw damaged("has text that is not UTF-8");
    for (size_t at = 0; at < units_.size(); ++at) {
        if (units_[at].is_value()) continue;
        const size_t children = at ^ units_[at].offset();
        if (children >= units_.size()) throw damaged("has a branch that leads outside it");
        if (!units_[at].has_value()) continue;
        const size_t start = units_[children].value();
        if (start >= replacements_.size() || !starts_character(replacements_[start]))
            throw damaged("has a rule without a replacement");
    }
}

std::optional<std::string_view> CharsMap::replacement_of(std::string_view text) const {
    size_t at = units_.front().offset();
    for (const uint8_t byte : text) {
        at ^= byte;
        if (byte == 0 || at >= units_.size() || !units_[at].is_reached_by(byte)) break;
        const Unit node = units_[at];
        at ^= node.offset();
        if (node.has_value()) return replacements_.c_str() + units_[at].value();
    }
    return std::nullopt;
}

// SentencePiece takes the longest rule at each place. `tokenizers` instead lets a rule replace all of a short
// grapheme, and else goes by characters.
Text CharsMap::operator()(TextView text) const {
    constexpr size_t longest_grapheme = 5;
    std::vector<Edit> edits;
    edits.reserve(text.bytes.size());
    const auto apply_rule = [&](std::string_view part) {
        const auto replacement = part.size() <= longest_grapheme ? replacement_of(part) : std::nullopt;
        if (replacement) replace(part, *replacement, edits);
        return replacement.has_value();
    };
    for (std::string_view rest = text.bytes; !rest.empty();) {
        const std::string_view grapheme = first_grapheme(rest);
        rest.remove_prefix(grapheme.size());
        if (apply_rule(grapheme)) continue;
        for (size_t at = 0; at < grapheme.size();) {
            const size_t begin = at;
            const char32_t character = next_character(grapheme, at);
            if (!apply_rule(grapheme.substr(begin, at - begin))) edits.push_back({character, 1});
        }
    }
    return Text::edited(text, edits);
}

}  // namespace ortrain::text
