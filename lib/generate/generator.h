#pragma once

#include "data/encoders/text_settings.h"
#include "generate/decoder.h"
#include "generate/sampler.h"

namespace ortrain {

struct SamplingOptions {
    int64_t max_new_tokens = 256;
    std::optional<double> temperature;
    std::optional<double> top_p;
    uint64_t seed = 0;
};

void declare(OptionSet& options, SamplingOptions& sampling);

/// Writes a language model's text.
class Generator {
public:
    /// Hears each piece of the text once it is certain.
    using Listener = std::function<void(std::string_view)>;

    /// `text` is the model's record, or what its files settle. No prompt has more than `longest_prompt`
    /// tokens.
    Generator(const ModelSetup& setup, const TextState& text, Tokenizer tokenizer,
              const SamplingOptions& options, int64_t longest_prompt, const ProviderOptions& provider);

    /// Beside those that end a text.
    void stop_at(int32_t token) { stops_.insert(token); }

    /// Continues the prompt or, in a model with an encoder, answers it. Returns whether the model ended the
    /// text itself.
    bool write(Tokenizer::Ids prompt, const Listener& listener);

    /// What the model makes of a sound or an image, after those first tokens.
    std::string transcribe(Feeds source, Tokenizer::Ids opening);

    /// The most tokens that the model takes, if that is less than was asked for.
    int64_t limit() const { return decoder_.limit(); }

private:
    bool go_on(Tokenizer::Ids tokens, const Listener& listener);

    Tokenizer tokenizer_;
    std::optional<int32_t> start_;  ///< of the decoder, in a model with an encoder
    int64_t max_new_tokens_;
    std::set<int32_t> stops_;
    std::set<int32_t> suppressed_;
    std::set<int32_t> suppressed_at_first_;
    TokenSampler sampler_;
    Decoder decoder_;
};

}  // namespace ortrain
