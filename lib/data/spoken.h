#pragma once

#include <string>
#include <string_view>

/// What can be heard of a transcript.
namespace ortrain {

/// Punctuation, but for the signs that are read out, such as & and %.
bool is_silent(char32_t character);

/// Dashes and slashes, which stand where a space might.
bool parts_words(char32_t character);

/// In lower case, and without the silent characters.
std::string as_spoken(std::string_view transcript);

}  // namespace ortrain
