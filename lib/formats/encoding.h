#pragma once

#include <string>
#include <string_view>

namespace ortrain {

/// The encoding that a byte order mark names, or else the given one, as iconv spells it. Empty is UTF-8.
std::string encoding_of(std::string_view bytes, const std::string& given);

/// The text in UTF-8, without a byte order mark. Bytes that break encoding_of() are an Error with their line.
///
/// The result lies in `bytes`, or in `buffer` where they had to be converted.
std::string_view decode_text(std::string_view bytes, const std::string& encoding, std::string& buffer);

}  // namespace ortrain
