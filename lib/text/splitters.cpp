#include "text/splitters.h"

#include <utility>

#include "base/error.h"
#include "text/normalizers.h"

namespace ortrain::text {
namespace {

/// Whether two neighbouring parts stay in one word.
bool joins(Delimiters delimiters, bool left_is_delimiter, bool right_is_delimiter) {
    switch (delimiters) {
        case Delimiters::MergedWithPrevious: return !left_is_delimiter && right_is_delimiter;
        case Delimiters::MergedWithNext: return left_is_delimiter && !right_is_delimiter;
        case Delimiters::Contiguous: return left_is_delimiter == right_is_delimiter;
        default: return false;
    }
}

}  // namespace

void split(TextView text, bool is_first, std::span<const Splitter> steps, const TakeWord& take) {
    if (text.bytes.empty()) return;
    if (steps.empty()) return take(text);
    is_first = is_first && text.origin(0).begin == 0;
    // Two pointers are all that a std::function holds without allocating.
    const auto rest = std::pair(steps.subspan(1), is_first && text.is_traced());
    steps[0](text, is_first, [&rest, &take](TextView word) { split(word, rest.second, rest.first, take); });
}

Splitter split_at(Pattern pattern, Delimiters delimiters, bool invert) {
    return [=, pattern = std::move(pattern)](TextView text, bool, const TakeWord& take) {
        std::string_view word;
        bool after_delimiter = false;
        partition(text.bytes, pattern, [&](std::string_view part, bool is_match) {
            const bool is_delimiter = is_match != invert;
            if (is_delimiter && delimiters == Delimiters::Removed) return;
            if (!word.empty() && joins(delimiters, after_delimiter, is_delimiter)) {
                word = {word.data(), word.size() + part.size()};
            } else {
                take(text.slice(std::exchange(word, part)));
            }
            after_delimiter = is_delimiter;
        });
        take(text.slice(word));
    };
}

Splitter words_and_symbols() {
    return split_at(regex(fmt::format(R"([{0}]+|[^{0}\p{{White_Space}}]+)", word_characters)),
                    Delimiters::Removed, true);
}

Splitter gpt2_words() {
    return split_at(
        oniguruma_regex(R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)"),
        Delimiters::Isolated);
}

// A byte that is visible in Latin-1 stands for itself, and the others take the characters from U+0100 on.
std::array<std::string, 256> byte_alphabet() {
    std::array<std::string, 256> alphabet;
    char32_t spare = 0x100;
    for (char32_t byte = 0; byte < alphabet.size(); ++byte) {
        const bool is_visible = (byte > ' ' && byte < 0x7F) || (byte > 0xA0 && byte != 0xAD);
        append(alphabet[byte], is_visible ? byte : spare++);
    }
    return alphabet;
}

Splitter byte_spelling() {
    return [alphabet = byte_alphabet()](TextView text, bool, const TakeWord& take) {
        Text word = Text::rewriting(text);
        for (size_t at = 0; at < text.bytes.size(); ++at)
            word.append(alphabet[static_cast<uint8_t>(text.bytes[at])], text.origin(at));
        take(word.view());
    };
}

Splitter marking_spaces(std::string mark, Prepend prepend) {
    const Normalizer respell = replacing(literal(" "), mark);
    const Normalizer prepend_mark = prepending(mark);
    return [=, mark = std::move(mark)](TextView text, bool is_first, const TakeWord& take) {
        Text word = respell(text);
        const bool prepends = prepend == Prepend::Always || (prepend == Prepend::First && is_first);
        if (prepends && !word.view().bytes.starts_with(mark)) word = prepend_mark(word.view());
        take(word.view());
    };
}

}  // namespace ortrain::text
