#include "text/byte_pairs.h"

#include <algorithm>
#include <array>
#include <memory_resource>
#include <queue>
#include <span>
#include <utility>

#include "text/unicode.h"

namespace ortrain::text {
namespace {

uint64_t key_of(Id left, Id right) {
    return static_cast<uint64_t>(left) << 32 | static_cast<uint32_t>(right);
}

/// Takes the place of a token that was merged into the one before it.
constexpr Id gone = -1;

struct Link {
    int64_t previous;
    int64_t next;
};

/// The best is the lowest rank, and then the leftmost.
struct Candidate {
    int32_t rank;
    int64_t position;
    Id result;

    auto operator<=>(const Candidate&) const = default;
};

}  // namespace

void BytePairs::add_merge(std::string_view left, std::string_view right) {
    const std::string joined =
        std::string(left).append(right.substr(std::min(options_.prefix.size(), right.size())));
    merges_[key_of(vocabulary_->at(left), vocabulary_->at(right))] = {next_rank_++, vocabulary_->at(joined)};
}

const BytePairs::Merge* BytePairs::merge_of(Id left, Id right) const {
    const auto found = merges_.find(key_of(left, right));
    return found == merges_.end() ? nullptr : &found->second;
}

// As in `tokenizers`, each span starts where the last ended even if a character was dropped, and an unknown
// token waits for the next known character even past spelled bytes.
void BytePairs::spell_characters(std::string_view word, Tokens& tokens) const {
    size_t end = 0;
    const auto put = [&](Id id, size_t length) {
        const size_t begin = std::min(end, word.size() - 1);
        end = std::min(end + length, word.size());
        tokens.push_back({id, {begin, end}});
    };
    size_t unknown_bytes = 0;
    const auto settle = [&] {
        if (unknown_bytes > 0) put(vocabulary_->at(*options_.unknown), std::exchange(unknown_bytes, 0));
    };
    std::string affixed;
    for (size_t at = 0; at < word.size();) {
        const size_t begin = at;
        next_character(word, at);
        std::string_view token = word.substr(begin, at - begin);
        const std::string_view prefix = begin > 0 ? options_.prefix : std::string_view();
        const std::string_view suffix = at == word.size() ? options_.suffix : std::string_view();
        if (!prefix.empty() || !suffix.empty()) token = affixed.assign(prefix).append(token).append(suffix);

        if (const std::optional<Id> id = vocabulary_->find(token)) {
            settle();
            put(*id, at - begin);
            continue;
        }
        const Ids bytes = options_.byte_fallback ? vocabulary_->bytes_of(token) : Ids();
        for (const Id byte : bytes) put(byte, 1);
        if (!bytes.empty() || !options_.unknown) continue;
        if (!options_.fuse_unknown) settle();
        unknown_bytes += at - begin;
    }
    settle();
}

// A linked list and a heap, since a word may be a whole document.
void BytePairs::operator()(std::string_view word, Tokens& all) const {
    if (const auto whole = options_.ignore_merges ? vocabulary_->find(word) : std::nullopt)
        return all.push_back({*whole, {0, word.size()}});

    const size_t before = all.size();
    spell_characters(word, all);
    const std::span tokens = std::span(all).subspan(before);
    const int64_t size = std::ssize(tokens);
    std::array<std::byte, 2048> stack;  // which is room enough for most words
    std::pmr::monotonic_buffer_resource memory(stack.data(), stack.size());
    std::pmr::vector<Link> links(size, &memory);
    for (int64_t i = 0; i < size; ++i) links[i] = {i - 1, i + 1};

    std::pmr::vector<Candidate> room(&memory);
    room.reserve(size);
    std::priority_queue candidates(std::greater<>(), std::move(room));
    const auto merge_at = [&](int64_t i) {
        return i >= 0 && tokens[i].id != gone && links[i].next < size
                   ? merge_of(tokens[i].id, tokens[links[i].next].id)
                   : nullptr;
    };
    const auto consider = [&](int64_t i) {
        if (const Merge* merge = merge_at(i)) candidates.push({merge->rank, i, merge->result});
    };
    for (int64_t i = 0; i < size; ++i) consider(i);

    while (!candidates.empty()) {
        const auto [rank, left, result] = candidates.top();
        candidates.pop();
        const Merge* merge = merge_at(left);
        if (merge == nullptr || merge->result != result) continue;  // one of the two has changed since

        const int64_t right = links[left].next;
        tokens[left] = {result, {tokens[left].span.begin, tokens[right].span.end}};
        tokens[right].id = gone;
        links[left].next = links[right].next;
        if (links[left].next < size) links[links[left].next].previous = left;
        consider(links[left].previous);
        consider(left);
    }
    const auto is_gone = [](const Token& token) { return token.id == gone; };
    all.erase(std::remove_if(all.begin() + before, all.end(), is_gone), all.end());
}

}  // namespace ortrain::text
