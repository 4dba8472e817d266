#include "data/spoken.h"

#include "text/unicode.h"

namespace ortrain {
namespace {

bool is_among(std::u32string_view characters, char32_t character) {
    return characters.find(character) != std::u32string_view::npos;
}

}  // namespace

bool is_silent(char32_t character) {
    return text::is_punctuation(character) && !is_among(U"#$%&+=@", character);
}

bool parts_words(char32_t character) { return is_among(U"-/_‐‑–—", character); }

std::string as_spoken(std::string_view transcript) {
    const std::string lowered = text::lowercase(text::with_replacement_characters(transcript));
    std::string spoken;
    for (size_t at = 0; at < lowered.size();) {
        const char32_t character = text::next_character(lowered, at);
        if (parts_words(character) || text::is_space(character)) {
            spoken += ' ';
        } else if (!is_silent(character)) {
            text::append(spoken, character);
        }
    }
    return spoken;
}

}  // namespace ortrain
