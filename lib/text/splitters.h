#pragma once

#include <array>

#include "text/pattern.h"
#include "text/text.h"

/// What tokenizer.json calls pre-tokenizers.
namespace ortrain::text {

using TakeWord = std::function<void(TextView word)>;

/// Cuts text into words, and may respell them. `is_first` tells that the text starts the whole input.
using Splitter = std::function<void(TextView text, bool is_first, const TakeWord& take)>;

/// Each step splits the words of the one before. No word is empty. Unless the text is traced, only the
/// first step is told `is_first`.
void split(TextView text, bool is_first, std::span<const Splitter> steps, const TakeWord& take);

/// What becomes of the matches.
enum class Delimiters { Removed, Isolated, MergedWithPrevious, MergedWithNext, Contiguous };

/// With `invert`, the delimiters are what lies between the matches.
Splitter split_at(Pattern pattern, Delimiters delimiters, bool invert = false);

/// Runs of word characters, and runs of others, without spaces.
Splitter words_and_symbols();

/// GPT-2's words: contractions, and runs of letters, digits or symbols with the space before them.
Splitter gpt2_words();

/// A printable character for each byte, so that 256 tokens cover all text.
std::array<std::string, 256> byte_alphabet();
Splitter byte_spelling();

enum class Prepend { Always, First, Never };

/// Spells spaces as `mark`, and puts one before text that starts without.
Splitter marking_spaces(std::string mark, Prepend prepend);

}  // namespace ortrain::text
