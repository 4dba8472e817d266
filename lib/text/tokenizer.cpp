#include "text/tokenizer.h"

#include <algorithm>

#include "text/pipeline.h"

namespace ortrain {

using text::Slot;
using text::Span;
using text::TextView;

struct Tokenizer::Parts : text::Pipeline {};

namespace {

void require_utf8(std::string_view text) {
    if (const size_t at = text::first_invalid_byte(text); at != std::string_view::npos)
        throw bad_input("the text is not UTF-8 at its byte {}; save it as UTF-8", at + 1);
}

/// Runs the stages before the model. `take` gets each word, and each added token with the text that it took.
template <class Take>
void for_each_word(const text::Pipeline& pipeline, TextView input, bool continues,
                   std::span<const Span> literal, Take take) {
    const text::TakeWord take_word = [&](TextView word) { take(word, std::nullopt); };
    bool is_first = !continues;
    const auto split = [&](TextView part, std::optional<text::Id> token) {
        token ? take(part, token) : text::split(part, is_first, pipeline.splitters, take_word);
        is_first = false;
    };
    pipeline.raw_tokens.cut(input, literal, [&](TextView part, std::optional<text::Id> token) {
        if (token) return split(part, token);
        pipeline.normalized_tokens.cut(text::normalize(part, pipeline.normalizers).view(), literal, split);
    });
}

/// Appends a word's tokens with their spans of the input. A vocabulary may hold special tokens too, as T5's
/// does, so where the model finds one in literal text, that is spelled again in two parts.
void append_tokens(const text::Pipeline& pipeline, TextView word, std::span<const Span> literal,
                   text::Tokens& tokens) {
    text::Tokens found;
    pipeline.model(word.bytes, found);
    for (const auto& [id, span] : found) {
        const std::string_view spelling = word.bytes.substr(span.begin, span.size());
        const Span origin = word.origin(span);
        const bool is_barred = text::overlaps(literal, origin) && pipeline.special.contains(id) &&
                               pipeline.vocabulary->spelling(id) == spelling &&
                               text::count_characters(spelling) > 1;
        if (!is_barred) {
            tokens.push_back({id, origin});
            continue;
        }
        size_t cut = 0;
        text::next_character(spelling, cut);
        append_tokens(pipeline, word.slice(spelling.substr(0, cut)), literal, tokens);
        append_tokens(pipeline, word.slice(spelling.substr(cut)), literal, tokens);
    }
}

/// Of a token with that spelling. It loses a character of the input for each space, plain or byte-level.
Span trimmed(Span span, std::string_view spelling, std::string_view input, bool spares_a_space) {
    size_t leading = 0;
    size_t trailing = 0;
    for (size_t at = 0, count = 0; at < spelling.size(); ++count) {
        const char32_t character = text::next_character(spelling, at);
        const bool is_space = character == U'Ġ' || text::is_space(character);
        leading += is_space && leading == count;
        trailing = is_space ? trailing + 1 : 0;
    }
    if (spares_a_space && leading == 1) leading = 0;
    for (; leading > 0 && span.size() > 0; --leading) text::next_character(input, span.begin);
    while (trailing > 0 && span.size() > 0) trailing -= text::starts_character(input[--span.end]);
    return span;
}

/// Of two that are both too long, the longer gets the odd token, and the second where they are as long.
void cut_longer_first(size_t& first, size_t& second, size_t room) {
    size_t& shorter = first <= second ? first : second;
    size_t& longer = first <= second ? second : first;
    shorter = std::min(shorter, room / 2);
    longer = std::min(longer, room - shorter);
}

std::optional<int32_t> first_known(const Tokenizer& tokenizer,
                                   std::initializer_list<std::string_view> tokens) {
    for (const std::string_view token : tokens) {
        if (const std::optional<int32_t> id = tokenizer.id_of(token)) return id;
    }
    return std::nullopt;
}

}  // namespace

Tokenizer Tokenizer::parse(std::string_view json) {
    return Tokenizer(std::make_shared<const Parts>(Parts{text::parse_pipeline(json)}));
}

Tokenizer::Ids Tokenizer::encode(std::string_view text, bool continues) const {
    require_utf8(text);
    const text::Text traced = text::Text::tracing(parts_->needs_origins ? text : "");
    const TextView input = parts_->needs_origins ? traced.view() : TextView{text};
    Ids ids;
    text::Tokens found;
    for_each_word(*parts_, input, continues, {}, [&](TextView word, std::optional<int32_t> added) {
        if (added) return ids.push_back(*added);
        found.clear();
        parts_->model(word.bytes, found);
        for (const Token& token : found) ids.push_back(token.id);
    });
    return ids;
}

std::vector<Tokenizer::Token> Tokenizer::tokens(std::string_view text, std::span<const Span> literal) const {
    require_utf8(text);
    const text::Text input = text::Text::tracing(text);
    text::Tokens tokens;
    for_each_word(*parts_, input.view(), false, literal, [&](TextView word, std::optional<int32_t> added) {
        const size_t before = tokens.size();
        added ? tokens.push_back({*added, word.origin(Span{0, word.bytes.size()})})
              : append_tokens(*parts_, word, literal, tokens);
        for (const text::Trim trim : parts_->trims) {
            for (size_t i = before; i < tokens.size(); ++i) {
                auto& [id, span] = tokens[i];
                span = trimmed(span, added ? word.bytes : *parts_->vocabulary->spelling(id), text,
                               trim.spares_first_space && (i == 0 || span.begin == 0));
            }
        }
    });
    return tokens;
}

Tokenizer::Ids Tokenizer::encode_word(std::string_view word) const {
    // Other kinds mark the start of a word by themselves, or need no mark.
    const std::string text =
        std::string(parts_->is_byte_level && !word.starts_with(' ') ? " " : "").append(word);
    Ids ids;
    for (const Token& token : tokens(text, std::array{Span{0, text.size()}})) ids.push_back(token.id);
    return ids;
}

std::string Tokenizer::decode(std::span<const int32_t> ids) const {
    text::Pieces pieces;
    for (const int32_t id : ids) {
        const auto added = parts_->added.spelling(id);
        const auto spelling = added ? added : parts_->vocabulary->spelling(id);
        if (spelling && !parts_->special.contains(*id_of(*spelling))) pieces.emplace_back(*spelling);
    }
    for (const text::Decoder& step : parts_->decoders) pieces = step(std::move(pieces));
    return text::fuse(pieces).front();
}

std::array<Span, 2> Tokenizer::places(size_t first, std::optional<size_t> second, int64_t most) const {
    const std::vector<Slot>& slots = second ? parts_->frames.pair : parts_->frames.single;
    int64_t specials = 0;
    for (const Slot& slot : slots) specials += std::ssize(slot.special);
    if (most < specials)
        throw bad_input("a length of {} cannot hold the tokenizer's {} special tokens; raise it", most,
                        specials);
    std::array lengths{first, second.value_or(0)};
    cut_longer_first(lengths[0], lengths[1], most - specials);

    std::array<Span, 2> places{};
    size_t at = 0;
    for (const Slot& slot : slots) {
        const bool is_second = slot.kind == Slot::Kind::Second;
        if (slot.kind == Slot::Kind::Special) {
            at += slot.special.size();
        } else {
            places[is_second] = {at, at + lengths[is_second]};
            at = places[is_second].end;
        }
    }
    return places;
}

Tokenizer::Encoding Tokenizer::frame(Ids first, std::optional<Ids> second, int64_t most) const {
    const auto kept = places(first.size(), second ? std::optional(second->size()) : std::nullopt, most);
    first.resize(kept[0].size());
    if (second) second->resize(kept[1].size());

    Encoding encoding;
    for (const Slot& slot : second ? parts_->frames.pair : parts_->frames.single) {
        const Ids& ids = slot.kind == Slot::Kind::First    ? first
                         : slot.kind == Slot::Kind::Second ? *second
                                                           : slot.special;
        encoding.ids.insert(encoding.ids.end(), ids.begin(), ids.end());
        encoding.type_ids.resize(encoding.ids.size(), slot.type_id);
    }
    return encoding;
}

Tokenizer::Ids Tokenizer::opening() const {
    Ids ids;
    for (const Slot& slot : parts_->frames.single) {
        if (slot.kind != Slot::Kind::Special) break;
        ids.insert(ids.end(), slot.special.begin(), slot.special.end());
    }
    return ids;
}

std::optional<int32_t> Tokenizer::id_of(std::string_view token) const {
    const std::optional<int32_t> added = parts_->added.find(token);
    return added ? added : parts_->vocabulary->find(token);
}

std::optional<int32_t> Tokenizer::padding_id() const {
    if (parts_->padding) return parts_->padding;
    return first_known(*this, {"[PAD]", "<pad>", "<|pad|>", "<|padding|>", "<|finetune_right_pad_id|>"});
}

std::optional<int32_t> Tokenizer::end_id() const {
    const std::vector<Slot>& slots = parts_->frames.single;
    if (!slots.empty() && !slots.back().special.empty()) return slots.back().special.back();
    return first_known(*this, {"<|endoftext|>", "<|end_of_text|>", "<eos>", "</s>", "[EOS]", "[SEP]"});
}

int64_t Tokenizer::size() const {
    int64_t size = std::max(
        {parts_->vocabulary->bound(), parts_->added.bound(), parts_->padding.value_or(-1) + int64_t{1}});
    for (const auto* slots : {&parts_->frames.single, &parts_->frames.pair}) {
        for (const Slot& slot : *slots) {
            for (const int64_t id : slot.special) size = std::max(size, id + 1);
        }
    }
    return size;
}

}  // namespace ortrain
