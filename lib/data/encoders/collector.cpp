#include "data/encoders/collector.h"

#include <utility>

#include "text/unicode.h"

namespace ortrain {
namespace {

bool starts_with(const Tokenizer::Ids& ids, const Tokenizer::Ids& start) {
    return std::ranges::mismatch(ids, start).in2 == start.end();
}

/// How many of a text's `ids` end at or before that byte: those that its head has by itself, or all but those
/// of its tail. Either part may be tokenised otherwise near the cut.
size_t tokens_before(size_t cut, std::string_view text, const Tokenizer::Ids& ids, bool continues,
                     const Tokenizer& tokenizer) {
    const Tokenizer::Ids head = tokenizer.encode(text.substr(0, cut), continues);
    const Tokenizer::Ids tail = tokenizer.encode(text.substr(cut), true);
    const size_t shared = std::ranges::mismatch(ids, head).in1 - ids.begin();
    const bool ends_in_tail =
        tail.size() <= ids.size() && std::equal(tail.rbegin(), tail.rend(), ids.rbegin());
    return ends_in_tail ? std::max(shared, ids.size() - tail.size()) : shared;
}

}  // namespace

Collector::Collector(Form form, Tokenizer tokenizer, int64_t max_length, Reading& reading)
    : form_(form),
      reading_(reading),
      tokenizer_(std::move(tokenizer)),
      most_(max_length),
      opening_(tokenizer_.opening()),
      end_(reading.settled.text->end_id) {
    if (form != Form::Framed && most_ < 2)
        throw bad_input("a language model needs 2 tokens or more; raise --max-length");
    if (form != Form::Framed && !end_)
        reading.warn(
            "no token is known to end a text, so the model will not learn to stop; --end-token names one");
}

void Collector::add(const Records::Row& row, std::vector<Passage> passages, bool continues) {
    for (const Passage& passage : passages) waiting_bytes_ += passage.text.size() + sizeof(Record);
    waiting_.push_back({row.number, row.line, std::move(passages), continues});
    if (waiting_bytes_ > 1 << 20) flush();
}

void Collector::add(const Records::Row& row, size_t bytes, Encoder encoder) {
    waiting_bytes_ += bytes + sizeof(Record);
    waiting_.push_back({.number = row.number, .line = row.line, .encoder = std::move(encoder)});
    if (waiting_bytes_ > 1 << 20) flush();
}

Tokens Collector::finish(std::string_view what) {
    flush();
    if (form_ == Form::Packed) cut_stream();
    if (tokens_.examples() == 0 && unscored_ > 0)
        throw bad_input("every prompt fills all {} tokens; raise --max-length", most_);
    if (tokens_.examples() == 0) throw bad_input("it has too little text for one example; add some");
    if (cut_ > 0)
        reading_.note("{} of {} {} are cut to {} tokens; --max-length sets that", cut_, tokens_.examples(),
                      what, most_);
    if (unscored_ > 0) {
        reading_.warn("examples with no response within {} tokens are left out: {}, the first on line {}",
                      most_, unscored_, first_unscored_);
    }
    reading_.contents.loading_bytes += 16 * largest_wait_;
    reading_.contents.lines = std::move(lines_);
    return std::move(tokens_);
}

void Collector::flush() {
    in_parallel(std::ssize(waiting_), reading_.options.threads, [&](int64_t at) {
        try {
            if (reading_.settled.text->lowercase) {
                for (Passage& passage : waiting_[at].passages) passage.text = text::lowercase(passage.text);
            }
            form_ == Form::Framed ? frame(waiting_[at]) : join(waiting_[at]);
        } catch (const Error& error) {
            throw error.within(fmt::format("line {}", waiting_[at].line));
        }
    });
    for (const Record& record : waiting_) keep(record);
    waiting_.clear();
    largest_wait_ = std::max(largest_wait_, std::exchange(waiting_bytes_, 0));
}

void Collector::frame(Record& record) const {
    Tokenizer::Ids first = tokenizer_.encode(record.passages.front().text);
    std::optional<Tokenizer::Ids> second;
    if (record.passages.size() > 1) second = tokenizer_.encode(record.passages.back().text);
    record.encoding = tokenizer_.frame(first, second, most_ + 1);
    record.cut = std::ssize(record.encoding.ids) > most_;
    if (record.cut) record.encoding = tokenizer_.frame(std::move(first), std::move(second), most_);
    if (record.encoding.ids.empty()) throw bad_input("the text has no tokens; fill it in, or drop the row");
}

// The passages get the tokens of their joined text, as the model will when it serves. A token belongs to the
// passage in which it ends.
void Collector::append(std::span<const Passage> passages, bool continues,
                       Tokenizer::Encoding& encoding) const {
    auto& [ids, scored] = encoding;
    std::string text;
    for (const Passage& passage : passages) text += passage.text;
    const size_t start = ids.size();
    const Tokenizer::Ids joined = tokenizer_.encode(text, continues);
    ids.insert(ids.end(), joined.begin(), joined.end());

    size_t length = 0;
    for (const Passage& passage : passages.first(passages.size() - 1)) {
        if (std::ssize(scored) > most_ && passage.scored) {  // it is cut, and so is all that follows
            scored.resize(ids.size(), 1);
            return;
        }
        length += passage.text.size();
        const size_t boundary = start + tokens_before(length, text, joined, continues, tokenizer_);
        scored.resize(std::max(scored.size(), boundary), passage.scored ? 1 : 0);
    }
    const Passage& last = passages.back();
    if (last.ends && end_ && (joined.empty() || joined.back() != *end_)) ids.push_back(*end_);
    scored.resize(ids.size(), last.scored ? 1 : 0);
}

void Collector::join(Record& record) const {
    if (record.encoder) {
        record.encoding = record.encoder(most_);
        return cut_to_length(record);
    }
    auto& [ids, scored] = record.encoding;
    const bool apart = reading_.options.as_version_1;
    const auto ends_run = [&](const Passage& passage) { return apart || (passage.ends && end_); };
    for (std::span<const Passage> rest = record.passages; !rest.empty();) {
        const std::span<const Passage> run(rest.begin(),
                                           std::find_if(rest.begin(), rest.end() - 1, ends_run) + 1);
        append(run, !apart && !ids.empty(), record.encoding);
        rest = rest.subspan(run.size());
    }
    // A text that went through a chat template spells its own begin token.
    if (!record.continues && (apart || !starts_with(ids, opening_))) {
        ids.insert(ids.begin(), opening_.begin(), opening_.end());
        scored.insert(scored.begin(), opening_.size(), form_ == Form::Packed ? 1 : 0);
    }
    if (form_ != Form::Packed) cut_to_length(record);
}

// Nothing comes before the first token to predict it, and what follows the last response teaches nothing.
void Collector::cut_to_length(Record& record) const {
    Tokenizer::Ids& ids = record.encoding.ids;
    Tokenizer::Ids& scored = record.encoding.type_ids;
    record.cut = std::ssize(ids) > most_ && std::count(scored.begin() + most_, scored.end(), 1) > 0;
    scored.resize(std::min(std::ssize(scored), most_));
    while (!scored.empty() && (scored.back() == 0 || scored.size() == 1)) scored.pop_back();
    ids.resize(scored.size());
}

void Collector::keep(const Record& record) {
    const auto& [ids, tags] = record.encoding;
    tokens_.append(ids, tags);
    if (form_ == Form::Packed) return;
    if (ids.empty()) {
        if (unscored_++ == 0) first_unscored_ = record.line;
        reading_.left_out.add(record.number);
        return;
    }
    cut_ += record.cut ? 1 : 0;
    tokens_.end_example();
    lines_.push_back(record.line);
}

void Collector::cut_stream() {
    while (tokens_.open() >= 2) tokens_.end_example(most_);
    reading_.note("{} tokens are packed into {} examples of up to {}; --max-length sets that", tokens_.size(),
                  tokens_.examples(), most_);
}

}  // namespace ortrain
