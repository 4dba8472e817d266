#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "text/token.h"

namespace ortrain::text {

/// Finds the first match at or after `from`.
using Pattern = std::function<std::optional<Span>(std::string_view text, size_t from)>;

Pattern literal(std::string needle);

/// Matches one character at a time.
Pattern character_class(bool (*includes)(char32_t));

/// In PCRE2's syntax.
Pattern regex(const std::string& expression);

/// In Oniguruma's syntax, as a tokenizer.json has it. What PCRE2 might read otherwise is Unsupported.
Pattern oniguruma_regex(std::string_view expression);

/// Unicode's word characters, to go between the brackets of a regex.
constexpr std::string_view word_characters = R"(\p{Alphabetic}\p{M}\p{Nd}\p{Pc}\p{Join_Control})";

/// Visits the whole text in order, as matches and the stretches between them. Only a match may be empty.
void partition(std::string_view text, const Pattern& pattern,
               const std::function<void(std::string_view part, bool is_match)>& visit);

}  // namespace ortrain::text
