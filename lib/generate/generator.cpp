#include "generate/generator.h"

#include <nlohmann/json.hpp>

#include "base/cancellation.h"
#include "data/model_files.h"
#include "tasks/seq2seq.h"

namespace ortrain {
namespace {

using Json = nlohmann::json;

/// As in transformers, a model samples only if its configuration says so.
TokenSampler sampler_for(const ModelSetup& setup, const SamplingOptions& options) {
    Json config = ModelFiles(setup.path).json("generation_config.json");
    const bool samples = config["do_sample"] == true || options.top_p;
    const auto setting = [&](const char* key) {
        return config["do_sample"] == true && config[key].is_number() && config[key] > 0
                   ? config[key].get<double>()
                   : 1;
    };
    return {options.temperature.value_or(samples ? setting("temperature") : 0),
            std::min(options.top_p.value_or(setting("top_p")), 1.0), options.seed};
}

std::set<int32_t> stated_tokens(const ModelSetup& setup, const char* key) {
    std::set<int32_t> tokens;
    const Json stated = ModelFiles(setup.path).json("generation_config.json")[key];
    for (const Json& id : stated) {
        if (id.is_number_unsigned() && id <= INT32_MAX) tokens.insert(id.get<int32_t>());
    }
    return tokens;
}

std::set<int32_t> end_tokens(const ModelSetup& setup, const TextState& text) {
    std::set<int32_t> tokens = stated_tokens(setup, "eos_token_id");
    if (text.end_id) tokens.insert(*text.end_id);
    return tokens;
}

void suppress(const std::set<int32_t>& tokens, const Tensor& logits) {
    for (const int32_t token : tokens) {
        if (token < logits.size()) logits.elements<float>()[token] = -std::numeric_limits<float>::infinity();
    }
}

}  // namespace

void declare(OptionSet& options, SamplingOptions& sampling) {
    // clang-format off
    options.add("Sampling", {
        single("--max-new-tokens", "N", "The most tokens to write. Default: 256", sampling.max_new_tokens, positive_integer),
        single("--temperature", "T", "0 takes the likeliest token. Default: as generation_config.json says, or 0",
               sampling.temperature, non_negative_number),
        single("--top-p", "P", "Draw from the likeliest tokens that have this share of the probability", sampling.top_p, fraction),
        single("--seed", "N", "For sampling. Default: 0", sampling.seed, unsigned_integer),
    });
    // clang-format on
}

Generator::Generator(const ModelSetup& setup, const TextState& text, Tokenizer tokenizer,
                     const SamplingOptions& options, int64_t longest_prompt, const ProviderOptions& provider)
    : tokenizer_(std::move(tokenizer)),
      start_(has_encoder(setup.model) ? std::optional(decoder_start(setup)) : std::nullopt),
      max_new_tokens_(std::min<int64_t>(options.max_new_tokens, 1 << 20)),
      stops_(end_tokens(setup, text)),
      suppressed_(stated_tokens(setup, "suppress_tokens")),
      suppressed_at_first_(stated_tokens(setup, "begin_suppress_tokens")),
      sampler_(sampler_for(setup, options)),
      decoder_(setup, text.padding_id.value_or(0), (start_ ? 1 : longest_prompt) + max_new_tokens_,
               provider) {}

bool Generator::write(Tokenizer::Ids prompt, const Listener& listener) {
    Tokenizer::Ids tokens = start_ ? Tokenizer::Ids{*start_} : prompt;
    if (tokens.empty()) throw bad_input("the prompt has no tokens; give some text");
    if (std::ssize(tokens) > limit())
        throw bad_input("the prompt has {} tokens, but the model takes {}; shorten it", tokens.size(),
                        limit());
    decoder_.begin(start_ ? std::move(prompt) : Tokenizer::Ids());
    return go_on(std::move(tokens), listener);
}

std::string Generator::transcribe(Feeds source, Tokenizer::Ids opening) {
    decoder_.begin(std::move(source));
    std::string text;
    go_on(std::move(opening), [&](std::string_view piece) { text += piece; });
    return text;
}

bool Generator::go_on(Tokenizer::Ids tokens, const Listener& listener) {
    const size_t first = tokens.size();
    size_t told = 0;
    const auto tell = [&](bool is_last) {
        const std::string text = tokenizer_.decode(std::span(tokens).subspan(first));
        // The next token may complete a character.
        if (text.size() > told && (is_last || !text.ends_with("\uFFFD")))
            listener(std::string_view(text).substr(std::exchange(told, text.size())));
    };
    bool has_ended = false;
    while (!has_ended && std::ssize(tokens) - first < max_new_tokens_ && std::ssize(tokens) <= limit()) {
        cancellation_point();
        const Tensor logits = decoder_.next_logits(tokens);
        suppress(suppressed_, logits);
        if (tokens.size() == first) suppress(suppressed_at_first_, logits);
        const int32_t next = sampler_.pick(logits.elements<const float>());
        has_ended = stops_.contains(next);
        if (!has_ended) tokens.push_back(next);
        tell(false);
    }
    tell(true);
    return has_ended;
}

}  // namespace ortrain
