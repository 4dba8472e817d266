#include "text/added_tokens.h"

#include "text/pattern.h"

namespace ortrain::text {
namespace {

bool touches_word(std::string_view text, Span match) {
    static const Pattern word = regex(fmt::format("[{}]", word_characters));
    std::string neighbours;
    if (match.begin > 0) append(neighbours, last_character(text.substr(0, match.begin)));
    if (match.end < text.size()) append(neighbours, next_character(text, match.end));
    return word(neighbours, 0).has_value();
}

}  // namespace

void AddedTokens::add(std::string_view spelling, AddedToken token) {
    size_t node = 0;
    for (const char byte : spelling) {
        node = trie_[node].children.try_emplace(byte, trie_.size()).first->second;
        if (node == trie_.size()) trie_.emplace_back();
    }
    if (!trie_[node].token) trie_[node].token = token;
}

std::pair<const AddedToken*, size_t> AddedTokens::longest_at(TextView text, size_t begin,
                                                             std::span<const Span> literal) const {
    std::pair<const AddedToken*, size_t> longest{nullptr, 0};
    const Node* node = trie_.data();
    for (size_t end = begin; end < text.bytes.size();) {
        const auto child = node->children.find(text.bytes[end++]);
        if (child == node->children.end()) break;
        node = &trie_[child->second];
        if (node->token && !(node->token->is_special && overlaps(literal, text.origin(Span{begin, end}))))
            longest = {&*node->token, end - begin};
    }
    return longest;
}

void AddedTokens::cut(TextView whole, std::span<const Span> literal,
                      const std::function<void(TextView, std::optional<Id>)>& take) const {
    const std::string_view text = whole.bytes;
    size_t done = 0;
    for (size_t at = 0; at < text.size() && trie_.size() > 1;) {
        const auto [token, length] = longest_at(whole, at, literal);
        Span match{at, at + length};
        at += std::max<size_t>(length, 1);
        if (token == nullptr || (token->whole_word_only && touches_word(text, match))) continue;

        // A token that is itself spaces may lie in those that the last one took, so `done` can be ahead.
        if (token->takes_space_before) {
            const size_t gap = std::max(match.begin, done) - done;
            match.begin = done + without_trailing_space(text.substr(done, gap)).size();
        }
        if (token->takes_space_after)
            match.end = text.size() - without_leading_space(text.substr(std::max(match.end, done))).size();
        if (match.begin > done) take(whole.slice(text.substr(done, match.begin - done)), std::nullopt);
        if (match.begin < match.end) take(whole.slice(text.substr(match.begin, match.size())), token->id);
        done = match.end;
    }
    if (done < text.size()) take(whole.slice(text.substr(done)), std::nullopt);
}

}  // namespace ortrain::text
