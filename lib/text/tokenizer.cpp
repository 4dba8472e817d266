#include "text/tokenizer.h"

#include <algorithm>

#include "text/pipeline.h"

namespace ortrain {

using text::Slot;

struct Tokenizer::Parts : text::Pipeline {};

namespace {

/// Of two that are both too long, the longer gets the odd token, and the second where they are as long.
void cut_longer_first(Tokenizer::Ids& first, Tokenizer::Ids& second, size_t room) {
    Tokenizer::Ids& shorter = first.size() <= second.size() ? first : second;
    Tokenizer::Ids& longer = first.size() <= second.size() ? second : first;
    shorter.resize(std::min(shorter.size(), room / 2));
    longer.resize(std::min(longer.size(), room - shorter.size()));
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
    if (const size_t at = text::first_invalid_byte(text); at != std::string_view::npos)
        throw bad_input("the text is not UTF-8 at its byte {}; save it as UTF-8", at + 1);

    Ids ids;
    const text::TakeWord take = [&](std::string_view word) { parts_->model(word, ids); };
    parts_->raw_tokens.cut(text, ids, [&](std::string_view raw, size_t raw_offset) {
        const std::string normal = text::normalize(raw, parts_->normalizers);
        parts_->normalized_tokens.cut(normal, ids, [&](std::string_view stretch, size_t offset) {
            text::split(stretch, !continues && raw_offset == 0 && offset == 0, parts_->splitters, take);
        });
    });
    return ids;
}

Tokenizer::Encoding Tokenizer::frame(Ids first, std::optional<Ids> second, int64_t most) const {
    const std::vector<Slot>& slots = second ? parts_->frames.pair : parts_->frames.single;
    int64_t specials = 0;
    for (const Slot& slot : slots) specials += std::ssize(slot.special);
    if (most < specials)
        throw bad_input("a length of {} cannot hold the tokenizer's {} special tokens; raise it", most,
                        specials);
    if (!second) second.emplace();
    cut_longer_first(first, *second, most - specials);

    Encoding encoding;
    for (const Slot& slot : slots) {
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
