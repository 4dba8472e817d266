#pragma once

#include "generate/forward_runner.h"
#include "model/indices.h"
#include "model/model_setup.h"
#include "text/tokenizer.h"

namespace ortrain {

/// Scores the token that follows a growing sequence.
///
/// Programs have fixed shapes, so the sequence grows a block at a time. The open block is padded on the
/// right, which no token of a causal model can see, and so any export is right whatever it makes of positions
/// and masks. A model with inputs for a cache gets the finished blocks from there. What an encoder makes of
/// its source is computed once for each block.
class Decoder {
public:
    /// The model's first target is its logits. No sequence will be longer than `longest`.
    Decoder(const ModelSetup& setup, int32_t padding, int64_t longest, const ProviderOptions& provider);

    /// That length, or less where the model takes no more.
    int64_t limit() const { return limit_; }

    /// Forgets the last sequence. `source` is for a model with an encoder.
    void begin(Tokenizer::Ids source = {});

    /// The same for an encoder that reads no tokens, with its inputs for one example.
    void begin(Feeds source);

    /// Since begin(), each call's tokens go on from those of the last.
    Tensor next_logits(std::span<const int32_t> tokens);

private:
    /// The programs for one shape of the inputs.
    struct Block {
        Graph graph;
        IndexRanges ranges;
        std::shared_ptr<const Forward>
            encoder;  ///< of all that the tokens do not change. Null without a source
        std::shared_ptr<const Forward> decoder;  ///< of one row of the logits, and then the cache
    };

    void find_cache(const ModelSetup& setup);
    bool reads_source(const std::string& input) const;
    void feed(std::span<const int32_t> tokens, int64_t width);
    const Block& block_for(int64_t width);
    std::vector<Tensor> run(std::span<const int32_t> tokens, int64_t width, size_t outputs);

    Module module_;                 ///< with an empty cache
    std::optional<Module> cached_;  ///< with its cache, if that is used
    Names cache_inputs_;
    std::vector<OnnxValue> inputs_;  ///< of tokens
    std::shared_ptr<Provider> provider_;
    int32_t padding_;
    int64_t limit_;
    bool is_length_fixed_ = false;

    std::map<std::array<int64_t, 3>, Block>
        blocks_;  ///< by the lengths of the source, the cache and the block
    ForwardRunner runner_;

    Tokenizer::Ids source_;
    int64_t source_width_ = 0;
    int64_t past_ = 0;           ///< the tokens that the cache holds
    int64_t encoded_width_ = 0;  ///< of the block that the feeds have the encoder's results for
    Feeds feeds_;
};

}  // namespace ortrain
