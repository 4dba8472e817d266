#pragma once

#include <vector>

#include "text/pattern.h"

namespace ortrain::text {

using Pieces = std::vector<std::string>;

/// One step from the spellings of tokens to the pieces of a text.
using Decoder = std::function<Pieces(Pieces)>;

/// Undoes byte_spelling(), and gives one piece.
Pieces read_spelled_bytes(const Pieces& pieces);

/// Turns each run such as <0xC3><0xA9> into its text, or if it is not UTF-8, each byte into U+FFFD.
Pieces read_fallback_bytes(const Pieces& pieces);

Pieces fuse(const Pieces& pieces);

/// Puts spaces between the pieces. With `tidy`, not before English punctuation and contractions.
Decoder joining_word_pieces(std::string prefix, bool tidy);
Decoder spacing_after(std::string suffix);
Decoder unmarking_spaces(std::string mark, bool was_prepended);

/// Merges repeats and drops blanks, as CTC does.
Decoder collapsing(std::string blank, std::string word_delimiter, bool tidy);

Decoder replacing_in_each(Pattern pattern, std::string replacement);

/// At most so many times on each side of each piece.
Decoder stripping_each(std::string character, size_t left, size_t right);

}  // namespace ortrain::text
