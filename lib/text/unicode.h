#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

/// Characters as the `tokenizers` package sees them, which for some purposes is by an old Unicode.
namespace ortrain::text {

constexpr char32_t replacement_character = 0xFFFD;

/// Where the text stops being UTF-8, or npos.
size_t first_invalid_byte(std::string_view text);

/// With U+FFFD for each stray byte and each character that is cut short.
std::string with_replacement_characters(std::string_view bytes);

// The functions below take only valid text.

/// The character that starts at `at`, which moves past it.
char32_t next_character(std::string_view text, size_t& at);
char32_t last_character(std::string_view text);
bool starts_character(char byte);
size_t count_characters(std::string_view text);
std::string_view first_grapheme(std::string_view text);
void append(std::string& text, char32_t character);

bool is_space(char32_t character);
bool is_numeric(char32_t character);
bool is_mark(char32_t character);

// BERT's classes.
bool is_control(char32_t character);
bool is_punctuation(char32_t character);
bool is_accent(char32_t character);
bool is_ideograph(char32_t character);

// SentencePiece's rules for machine translation.
bool is_nmt_control(char32_t character);
bool is_nmt_space(char32_t character);

std::string_view without_leading_space(std::string_view text);
std::string_view without_trailing_space(std::string_view text);

char32_t simple_lowercase(char32_t character);

template <class Put>
void put_lowercase(char32_t character, Put put) {
    put(simple_lowercase(character));
    if (character == U'İ') put(0x307);  // the one capital that becomes two characters
}

/// Each character by itself, so a final sigma gets no form of its own.
std::string lowercase(std::string_view text);

/// A character of a new text, which takes the place of the next so many of the old one.
struct Edit {
    char32_t character;
    uint32_t replaces;
};

enum class NormalForm { NFC, NFD, NFKC, NFKD };
std::vector<Edit> normalized(std::string_view text, NormalForm form);

}  // namespace ortrain::text
