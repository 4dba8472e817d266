#include "data/encoders/text_encoder.h"

#include "data/encoders/tokenizer_files.h"
#include "data/words.h"

namespace ortrain {
namespace {

using Form = Collector::Form;

int64_t usual_length(const Reading& reading) {
    constexpr int64_t longest = 512;
    if (const std::optional<int64_t> limit = sentence_settings(reading).max_length) return *limit;
    return std::min(longest, stated_token_limit(reading).value_or(longest));
}

int64_t choose_max_length(std::optional<int64_t> fixed, const Reading& reading) {
    const std::optional<int64_t> given = reading.options.max_length;
    const int64_t trained = reading.settled.text->max_length;
    const int64_t wanted = given.value_or(trained > 0 ? trained : fixed.value_or(usual_length(reading)));
    const int64_t limit = fixed ? *fixed : reading.needs.token_limit(wanted);
    if (limit == 0 || wanted <= limit) return wanted;
    if (given)
        throw bad_input("--max-length is {}, but the model takes {} tokens at most; lower it", *given, limit);
    return limit;
}

}  // namespace

TextEncoder::TextEncoder(Reading& reading)
    : reading_(reading),
      fixed_length_(fixed_length(reading)),
      tokenizer_(open_tokenizer(reading)),
      is_length_open_(!reading.options.max_length && reading.settled.text->max_length == 0),
      max_length_(choose_max_length(fixed_length_, reading)) {
    reading.use_flags<TextOptions>();
    reading.settled.text->max_length = max_length_;
}

void TextEncoder::encode(const Records& records, size_t column, const std::string& prefix) {
    Collector collector(Form::Framed, tokenizer_, max_length_, reading_);
    records.scan([&](const Records::Row& row) { collector.add(row, {{text_at(records, row, column)}}); });
    const std::string what = prefix.empty() ? "examples" : "texts in " + shown(records.names()[column]);
    add_fields(collector.finish(what), Form::Framed, prefix);
}

void TextEncoder::encode(Form form, const std::function<void(Collector&)>& fill, const std::string& prefix) {
    Collector collector(form, tokenizer_, max_length_, reading_);
    fill(collector);
    add_fields(collector.finish("examples"), form, prefix);
}

void TextEncoder::encode_alternatives(const Names& prefixes,
                                      const std::function<void(Collector&, size_t)>& fill) {
    std::vector<Tokens> texts(prefixes.size());
    const auto collect = [&](size_t i) {
        Collector collector(Form::Joined, tokenizer_, max_length_, reading_);
        fill(collector, i);
        texts[i] = collector.finish(shown(prefixes[i].substr(0, prefixes[i].size() - 1)) + " texts");
    };
    for (size_t i = 0; i < texts.size(); ++i) collect(i);
    std::vector<int32_t> lengths(texts.back().examples());
    for (size_t i = 0; i < texts.size(); ++i) {
        if (texts[i].examples() != std::ssize(lengths)) collect(i);
        std::ranges::transform(lengths, texts[i].lengths(), lengths.begin(), std::ranges::max);
    }
    const auto [shortest, longest] = std::ranges::minmax(lengths);
    std::optional<int> ragged;
    if (!fixed_length_ && shortest != longest) {
        ragged = static_cast<int>(reading_.contents.lengths.size());
        reading_.contents.lengths.push_back(std::move(lengths));
    }
    for (size_t i = 0; i < texts.size(); ++i) {
        add_token_arrays(
            std::make_shared<PaddedTokens>(std::move(texts[i]), *reading_.settled.text->padding_id,
                                           fixed_length_.value_or(longest), ragged, true),
            prefixes[i], reading_);
    }
}

std::shared_ptr<const PaddedTokens> TextEncoder::add_fields(Tokens tokens, Form form,
                                                            const std::string& prefix) {
    std::vector<int32_t> lengths = tokens.lengths();
    const auto [shortest, longest] = std::ranges::minmax(lengths);
    std::shared_ptr<PaddedTokens> padded = encoded_.emplace_back(std::make_shared<PaddedTokens>(
        std::move(tokens), *reading_.settled.text->padding_id, longest, std::nullopt, form != Form::Framed));
    if (fixed_length_) {
        padded->longest = *fixed_length_;
    } else if (form == Form::Framed && !takes_mask(reading_)) {
        settle_common_length(shortest, longest);
    } else if (shortest != longest) {
        padded->ragged_length = static_cast<int>(reading_.contents.lengths.size());
        reading_.contents.lengths.push_back(std::move(lengths));
    }
    add_token_arrays(padded, prefix, reading_);
    return padded;
}

// With no mask, padding changes a model's answer. So it must depend on neither the batch nor the column.
void TextEncoder::settle_common_length(int64_t shortest, int64_t longest) {
    int64_t& length = reading_.settled.text->max_length;
    if (is_length_open_) {
        length = std::max(longest, encoded_.front()->longest);
        if (reading_.use == DataUse::HeldOut && shortest != longest) {
            throw bad_input(
                "the model takes no mask, so its answers depend on how far the texts are padded; give the "
                "length that it was trained on with --max-length, such as --max-length {}",
                length);
        }
        reading_.note("the model takes no mask, so every text is padded to {} tokens", length);
    }
    for (const std::shared_ptr<PaddedTokens>& padded : encoded_) padded->longest = length;
}

std::string text_at(const Records& records, const Records::Row& row, size_t column) {
    records.word(row, column);
    return std::string(row.text(column));
}

}  // namespace ortrain
