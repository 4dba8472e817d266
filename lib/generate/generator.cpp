#include "generate/generator.h"

#include <nlohmann/json.hpp>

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

std::set<int32_t> end_tokens(const ModelSetup& setup, const TextState& text) {
    std::set<int32_t> tokens;
    if (text.end_id) tokens.insert(*text.end_id);
    const Json stated = ModelFiles(setup.path).json("generation_config.json")["eos_token_id"];
    for (const Json& id : stated) {
        if (id.is_number_unsigned()) tokens.insert(id.get<int32_t>());
    }
    return tokens;
}

}  // namespace

void declare(OptionSet& options, SamplingOptions& sampling) {
    // clang-format off
    options.add("Sampling", {
        single("--max-new-tokens", "N", "Default: 256", sampling.max_new_tokens, positive_integer),
        single("--temperature", "T", "0 takes the likeliest token. Default: as generation_config.json says, or 0",
               sampling.temperature, non_negative_number),
        single("--top-p", "P", "Draw from the likeliest tokens that have this share of the probability", sampling.top_p, fraction),
        single("--seed", "N", "Default: 0", sampling.seed, unsigned_integer),
    });
    // clang-format on
}

Generator::Generator(const ModelSetup& setup, const TextState& text, Tokenizer tokenizer,
                     const SamplingOptions& options, int64_t longest_prompt, const ProviderOptions& provider)
    : tokenizer_(std::move(tokenizer)),
      start_(has_encoder(setup.model) ? std::optional(decoder_start(setup)) : std::nullopt),
      max_new_tokens_(std::min<int64_t>(options.max_new_tokens, 1 << 20)),
      stops_(end_tokens(setup, text)),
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
        const Tensor logits = decoder_.next_logits(tokens);
        const int32_t next = sampler_.pick(logits.elements<const float>());
        has_ended = stops_.contains(next);
        if (!has_ended) tokens.push_back(next);
        tell(false);
    }
    tell(true);
    return has_ended;
}

}  // namespace ortrain
