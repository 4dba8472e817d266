#include "text/decoders.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <charconv>
#include <unordered_map>

#include "text/splitters.h"

namespace ortrain::text {
namespace {

std::string replaced(std::string_view text, const Pattern& pattern, std::string_view replacement) {
    std::string result;
    partition(text, pattern,
              [&](std::string_view part, bool is_match) { result += is_match ? replacement : part; });
    return result;
}

std::string tidied(std::string text) {
    constexpr std::pair<const char*, const char*> rules[]{
        {" .", "."},   {" ?", "?"},           {" !", "!"},   {" ,", ","},     {" ' ", "'"},   {" n't", "n't"},
        {" 'm", "'m"}, {" do not", " don't"}, {" 's", "'s"}, {" 've", "'ve"}, {" 're", "'re"}};
    for (const auto& [loose, tight] : rules) {
        if (text.find(loose) != std::string::npos) text = replaced(text, literal(loose), tight);
    }
    return text;
}

/// A piece that is not in the alphabet, such as an added token, stands for itself.
std::string spelled_bytes(const std::string& piece) {
    static const auto byte_of = [] {
        std::unordered_map<char32_t, char> map;
        for (const std::string& letter : byte_alphabet()) map.emplace(last_character(letter), map.size());
        return map;
    }();
    std::string bytes;
    for (size_t at = 0; at < piece.size();) {
        const auto byte = byte_of.find(next_character(piece, at));
        if (byte == byte_of.end()) return piece;
        bytes += byte->second;
    }
    return bytes;
}

std::optional<char> fallback_byte(std::string_view piece) {
    if (piece.size() != 6 || !piece.starts_with("<0x") || !piece.ends_with('>')) return std::nullopt;
    uint8_t byte = 0;
    if (std::from_chars(&piece[3], &piece[5], byte, 16).ptr != &piece[5]) return std::nullopt;
    return byte;
}

}  // namespace

Pieces read_spelled_bytes(const Pieces& pieces) {
    std::string bytes;
    for (const std::string& piece : pieces) bytes += spelled_bytes(piece);
    return {with_replacement_characters(bytes)};
}

Pieces read_fallback_bytes(const Pieces& pieces) {
    Pieces result;
    for (auto piece = pieces.begin(); piece != pieces.end();) {
        std::string bytes;
        for (; piece != pieces.end() && fallback_byte(*piece); ++piece) bytes += *fallback_byte(*piece);
        if (bytes.empty()) {
            result.push_back(*piece++);
        } else if (first_invalid_byte(bytes) == std::string::npos) {
            result.push_back(bytes);
        } else {
            result.insert(result.end(), bytes.size(), "\uFFFD");
        }
    }
    return result;
}

Pieces fuse(const Pieces& pieces) { return {fmt::to_string(fmt::join(pieces, ""))}; }

Decoder joining_word_pieces(std::string prefix, bool tidy) {
    return [prefix = std::move(prefix), tidy](Pieces pieces) {
        for (std::string& piece : pieces) {
            if (&piece != &pieces.front())
                piece.starts_with(prefix) ? piece.erase(0, prefix.size()) : piece.insert(0, " ");
            if (tidy) piece = tidied(piece);
        }
        return pieces;
    };
}

Decoder spacing_after(std::string suffix) {
    return [pattern = literal(std::move(suffix))](Pieces pieces) {
        for (std::string& piece : pieces)
            piece = replaced(piece, pattern, &piece == &pieces.back() ? "" : " ");
        return pieces;
    };
}

Decoder unmarking_spaces(std::string mark, bool was_prepended) {
    return [pattern = literal(std::move(mark)), was_prepended](Pieces pieces) {
        for (std::string& piece : pieces)
            piece = replaced(piece, pattern, was_prepended && &piece == &pieces.front() ? "" : " ");
        return pieces;
    };
}

Decoder collapsing(std::string blank, std::string word_delimiter, bool tidy) {
    return [blank = literal(std::move(blank)), delimiter = literal(std::move(word_delimiter)),
            tidy](Pieces pieces) {
        pieces.erase(std::unique(pieces.begin(), pieces.end()), pieces.end());
        for (std::string& piece : pieces) {
            piece = replaced(piece, blank, "");
            if (tidy) piece = replaced(tidied(piece), delimiter, " ");
        }
        std::erase(pieces, "");
        return pieces;
    };
}

Decoder replacing_in_each(Pattern pattern, std::string replacement) {
    return [pattern = std::move(pattern), replacement = std::move(replacement)](Pieces pieces) {
        for (std::string& piece : pieces) piece = replaced(piece, pattern, replacement);
        return pieces;
    };
}

Decoder stripping_each(std::string character, size_t left, size_t right) {
    return [character = std::move(character), left, right](Pieces pieces) {
        for (std::string& piece : pieces) {
            std::string_view rest = piece;
            for (size_t i = 0; i < left && rest.starts_with(character); ++i)
                rest.remove_prefix(character.size());
            for (size_t i = 0; i < right && rest.ends_with(character); ++i)
                rest.remove_suffix(character.size());
            piece = std::string(rest);
        }
        return pieces;
    };
}

}  // namespace ortrain::text
