#pragma once

#include <cstdint>
#include <optional>

#include "jinja/text.h"

/// What Python does with a str.
namespace ortrain::jinja {

/// Of one character. U+FFFD where it is no UTF-8.
char32_t code_point(std::string_view character);

/// In characters.
int64_t length_of(std::string_view text);

/// Like std::string_view::find, but never quadratic.
size_t find(std::string_view text, std::string_view part, size_t from = 0);

enum class Side : uint8_t { Left, Right, Both };

/// Without white space, or else without any of those characters.
std::string_view stripped(std::string_view text, Side side, std::optional<std::string_view> characters = {});
Text strip(const Text& text, Side side, std::optional<std::string_view> characters = {});

/// At the separator, or else at white space. A negative `most` sets no limit on the cuts.
std::vector<Text> split(const Text& text, std::optional<std::string_view> separator, int64_t most = -1);

Text replace(const Text& text, std::string_view old, const Text& replacement, int64_t most = -1);

enum class Case : uint8_t { Lower, Upper, Capitalized, Title };
Text in_case(const Text& text, Case wanted);

}  // namespace ortrain::jinja
