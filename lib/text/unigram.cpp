#include "text/unigram.h"

#include <algorithm>
#include <queue>
#include <span>

#include "text/unicode.h"

namespace ortrain::text {

Unigram::Unigram(std::shared_ptr<const Vocabulary> vocabulary, std::vector<double> scores,
                 std::optional<Id> unknown, bool byte_fallback)
    : vocabulary_(std::move(vocabulary)),
      scores_(std::move(scores)),
      unknown_(unknown),
      byte_fallback_(byte_fallback) {
    if (unknown_ >= std::ssize(scores_))
        throw bad_input("its unk_id is not in the vocabulary; save the tokenizer again");
    constexpr double unknown_penalty = 10;
    if (!scores_.empty()) unknown_score_ = std::ranges::min(scores_) - unknown_penalty;
    build_trie();
}

// Breadth first, so that siblings lie together. A node stands for a run of the sorted tokens.
void Unigram::build_trie() {
    using Entry = std::pair<std::string_view, Id>;
    std::vector<Entry> entries(vocabulary_->begin(), vocabulary_->end());
    std::ranges::sort(entries);

    std::queue<std::pair<std::span<const Entry>, size_t>> pending;
    pending.emplace(entries, 0);
    labels_ += '\0';
    for (; !pending.empty(); pending.pop()) {
        std::span<const Entry> run = pending.front().first;
        const size_t depth = pending.front().second;
        Node& node = nodes_.emplace_back(Node{static_cast<uint32_t>(labels_.size())});
        if (!run.empty() && run.front().first.size() == depth) {
            node.token = run.front().second;
            run = run.subspan(1);
        }
        while (!run.empty()) {
            const char label = run.front().first[depth];
            const auto has_label = [&](const Entry& entry) { return entry.first[depth] == label; };
            const size_t count = std::ranges::partition_point(run, has_label) - run.begin();
            labels_ += label;
            pending.emplace(run.first(count), depth + 1);
            run = run.subspan(count);
        }
    }
    nodes_.push_back({static_cast<uint32_t>(labels_.size())});
}

std::vector<Unigram::Step> Unigram::viterbi(std::string_view word) const {
    std::vector<Step> best(word.size() + 1);
    for (size_t begin = 0, next = 0; begin < word.size(); begin = next) {
        next_character(word, next);
        const auto improves = [&](size_t end, double score) {
            return best[end].token == none || best[begin].score + score > best[end].score;
        };
        bool knows_character = false;
        for (size_t end = begin, node = 0; end < word.size();) {
            const std::string_view up_to_children(labels_.data(), nodes_[node + 1].first_child);
            node = up_to_children.find(word[end++], nodes_[node].first_child);
            if (node == std::string_view::npos) break;
            const Id token = nodes_[node].token;
            if (token == none) continue;
            knows_character |= end == next;
            if (improves(end, scores_[token])) best[end] = {best[begin].score + scores_[token], begin, token};
        }
        if (knows_character || !improves(next, unknown_score_)) continue;
        if (!unknown_) {
            throw bad_input(
                "the tokenizer has no token for {:?} and no unk_id; give it one, or mend the text",
                word.substr(begin, next - begin));
        }
        best[next] = {best[begin].score + unknown_score_, begin, *unknown_};
    }
    return best;
}

void Unigram::spell_unknown(std::string_view word, Span run, Tokens& tokens) const {
    const std::string_view text = word.substr(run.begin, run.size());
    const std::optional<Id> whole = vocabulary_->find(text);
    const Ids bytes = byte_fallback_ && !whole ? vocabulary_->bytes_of(text) : Ids();
    if (bytes.empty()) tokens.push_back({whole.value_or(*unknown_), run});
    for (auto byte = bytes.rbegin(); byte != bytes.rend(); ++byte) tokens.push_back({*byte, run});
}

// From the word's end, so all is appended in reverse.
void Unigram::operator()(std::string_view word, Tokens& tokens) const {
    const std::vector<Step> best = viterbi(word);
    const size_t before = tokens.size();
    for (Span span{word.size(), word.size()}; span.begin > 0;) {
        span = {best[span.begin].begin, span.begin};
        if (best[span.end].token != unknown_) {
            tokens.push_back({best[span.end].token, span});
            continue;
        }
        while (best[span.begin].token == unknown_) span.begin = best[span.begin].begin;
        spell_unknown(word, span, tokens);
    }
    std::reverse(tokens.begin() + before, tokens.end());
}

}  // namespace ortrain::text
