#include "text/word_piece.h"

#include <utility>

#include "text/unicode.h"

namespace ortrain::text {
namespace {

/// Takes the longest token off the front of `rest`.
std::optional<Id> take_token(const Vocabulary& vocabulary, std::string_view prefix, std::string_view& rest) {
    std::string token = std::string(prefix).append(rest.substr(0, vocabulary.longest()));
    for (; token.size() > prefix.size(); token.pop_back()) {
        const size_t length = token.size() - prefix.size();
        if (length < rest.size() && !starts_character(rest[length])) continue;
        if (const std::optional<Id> id = vocabulary.find(token)) {
            rest.remove_prefix(length);
            return id;
        }
    }
    return std::nullopt;
}

}  // namespace

void WordPiece::operator()(std::string_view word, Tokens& tokens) const {
    const size_t before = tokens.size();
    std::string_view rest = word;
    if (std::cmp_less_equal(count_characters(word), most_characters)) {
        size_t begin = 0;
        std::string_view marker;
        while (const std::optional<Id> id = take_token(*vocabulary, marker, rest)) {
            tokens.push_back({*id, {begin, word.size() - rest.size()}});
            begin = tokens.back().span.end;
            marker = prefix;
        }
    }
    if (rest.empty()) return;
    tokens.resize(before);
    tokens.push_back({vocabulary->at(unknown), {0, word.size()}});
}

}  // namespace ortrain::text
