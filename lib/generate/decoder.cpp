#include "generate/decoder.h"

#include <unordered_set>
#include <utility>

#include "model/shapes.h"
#include "ops/ops.h"
#include "tasks/seq2seq.h"

namespace ortrain {
namespace {

/// With fewer tokens, reading the weights would take longer than multiplying by them.
constexpr int64_t block_length = 32;

constexpr size_t most_kept_blocks = 64;
constexpr const char* row_input = "ortrain.row";

bool has(const std::string& name, std::string_view part) { return name.find(part) != std::string::npos; }

/// One input for `width` places from `first` on, of which the tokens fill the first. A mask begins at 0.
Tensor tensor_for(const OnnxValue& input, std::span<const int32_t> tokens, int64_t first, int64_t width,
                  int32_t padding) {
    const bool is_mask = has(input.name, "mask");
    const int64_t count = std::ssize(tokens);
    Tensor tensor(input.type->dtype, {1, is_mask ? first + width : width});
    for (int64_t at = 0; at < tensor.size(); ++at) {
        tensor.set_number(at, is_mask                       ? at < first + count
                              : has(input.name, "position") ? first + at
                              : has(input.name, "type")     ? 0
                              : at < count                  ? tokens[at]
                                                            : padding);
    }
    return tensor;
}

/// The values that depend on the sources and on no other input, where the rest of the graph reads them.
Values made_of_sources(Inputs results, const std::function<bool(Value)>& is_source) {
    enum Reads : uint8_t { Sources = 1, Others = 2 };
    std::unordered_map<const Node*, int> reads;
    std::unordered_set<Value> seen;
    Values found;
    for (const Node* node : nodes_behind(results)) {
        int all = !node->as<op::Input>() ? 0 : is_source(node->output()) ? Sources : Others;
        for (const Value input : node->inputs) all |= reads[&input.node()];
        reads[node] = all;
        for (const Value input : (all & Others) != 0 ? node->inputs : Values()) {
            if (reads[&input.node()] == Sources && !made_by<op::Input>(input) && seen.insert(input).second)
                found.push_back(input);
        }
    }
    return found;
}

void check_ids(const IndexRanges& ranges, const Feeds& feeds) {
    for (const auto& [name, range] : ranges) {
        const int64_t highest = feeds.contains(name) ? std::ranges::max(feeds.at(name).integers()) : 0;
        if (highest < range.count) continue;
        throw bad_input("'{}' would hold {}, but selects from {}; use the model's own tokenizer.json", name,
                        highest, range.count);
    }
}

}  // namespace

Decoder::Decoder(const ModelSetup& setup, int32_t padding, int64_t longest, const ProviderOptions& provider)
    : module_{setup.model, {setup.targets.front()}},
      inputs_(module_.inputs()),
      provider_(open_provider(provider)),
      padding_(padding),
      limit_(align_up(longest, block_length)) {
    for (const OnnxValue& input : inputs_) {
        if (transcribes(setup.model) && reads_source(input.name)) continue;
        if (input.type->shape.size() != 2 || (is_float(input.type->dtype) && !has(input.name, "mask"))) {
            throw unsupported(
                "{} takes '{}', of {}, but a prompt gives only tokens; export it with those alone",
                setup.path.string(), input.name, *input.type);
        }
        if (const Dim& length = input.type->shape[1]; length.is_constant() && !reads_source(input.name)) {
            limit_ = length.constant();
            is_length_fixed_ = true;
        }
    }
    if (is_length_fixed_) return;
    if (transcribes(setup.model)) {  // whose limit only a source of the right shape could show
        limit_ = longest;
        return;
    }
    if (const int64_t most = token_limit(setup, {}, limit_)) limit_ = most;
    find_cache(setup);
}

/// The second branch of a merged decoder was traced on one token, and may have no causal mask for a block.
void Decoder::find_cache(const ModelSetup& setup) {
    const OnnxGraph& whole = setup.source.model.graph();
    Names inputs;
    for (const OnnxValue& input : whole.inputs) {
        if (std::ranges::count(setup.model.graph().inputs, input.name, &OnnxValue::name) == 0)
            inputs.push_back(input.name);
    }
    Names outputs = module_.outputs;
    for (const OnnxValue& output : whole.outputs) {
        if (output.name.starts_with("present")) outputs.push_back(output.name);
    }
    if (inputs.empty() || inputs.size() + 1 != outputs.size() || has_encoder(setup.model) ||
        !setup.model.adapters().empty() || std::ranges::count(inputs, "use_cache_branch") > 0)
        return;
    module_.outputs = outputs;
    cached_ = Module{setup.source.model.with_weights_found(setup.settings.ties), outputs};
    cache_inputs_ = std::move(inputs);
    // Some are read only once there is a past.
    inputs_ = cached_->inputs();
    std::erase_if(inputs_,
                  [&](const OnnxValue& input) { return std::ranges::count(cache_inputs_, input.name) > 0; });
}

bool Decoder::reads_source(const std::string& input) const {
    return has_encoder(module_.model) && !input.starts_with(decoder_prefix);
}

void Decoder::begin(Tokenizer::Ids source) {
    feeds_.clear();
    past_ = encoded_width_ = 0;
    source_ = std::move(source);
    const bool may_pad = std::ranges::any_of(
        inputs_, [&](const OnnxValue& input) { return reads_source(input.name) && has(input.name, "mask"); });
    source_width_ = align_up(std::ssize(source_), may_pad ? block_length : 1);
    for (const OnnxValue& input : inputs_) {
        if (!reads_source(input.name)) continue;
        if (const Dim& length = input.type->shape[1]; length.is_constant()) source_width_ = length.constant();
        if (source_width_ < std::ssize(source_))
            throw bad_input("the prompt has {} tokens, but the model takes {}; shorten it", source_.size(),
                            source_width_);
        feeds_[input.name] = tensor_for(input, source_, 0, source_width_, padding_);
    }
}

void Decoder::begin(Feeds source) {
    feeds_ = std::move(source);
    past_ = encoded_width_ = source_width_ = 0;
    for (const auto& [name, tensor] : feeds_) source_width_ += tensor.size();
}

/// The mask hides no padding here, since some models take the place of the first new token from its sum.
void Decoder::feed(std::span<const int32_t> tokens, int64_t width) {
    Tokenizer::Ids padded(tokens.begin(), tokens.end());
    padded.resize(width, padding_);
    for (const OnnxValue& input : inputs_) {
        if (!reads_source(input.name)) feeds_[input.name] = tensor_for(input, padded, past_, width, padding_);
    }
    feeds_[row_input] = Tensor::scalar(DType::I64, static_cast<double>(tokens.size() - 1));
}

const Decoder::Block& Decoder::block_for(int64_t width) {
    const std::array key{source_width_, past_, width};
    if (const auto known = blocks_.find(key); known != blocks_.end() && known->second.decoder)
        return known->second;
    if (blocks_.size() >= most_kept_blocks || cached_) blocks_.clear();
    Block& block = blocks_[key];

    const Module& module = past_ > 0 ? *cached_ : module_;
    CallOptions options{.inference = true, .purpose = Purpose::Running, .has_examples_first = false};
    for (const OnnxValue& input : module.inputs())
        options.shapes[input.name] = to_shape(feeds_.at(input.name).shape());
    Computation decoder = module.call(block.graph, options);
    Value& logits = decoder.outputs.front().value;
    if (logits.rank() != 3 || logits.dim(1) != width || !is_float(logits.dtype())) {
        throw bad_input(
            "generating needs a score for each position and token, but '{}' is {}; export the model with its "
            "language-model head",
            module.outputs.front(), logits.type());
    }
    const Value row = decoder.inputs.emplace_back(input(block.graph, row_input, {DType::I64}));
    logits = flatten(cast(gather(logits, row, 1), DType::F32));
    check_positions(decoder.results());
    block.ranges = index_ranges(decoder.results());

    Computation encoder{.inputs = decoder.inputs, .state = decoder.state};
    const auto is_source = [&](Value input) { return input != row && reads_source(label_of(input)); };
    std::erase_if(encoder.inputs, std::not_fn(is_source));
    std::unordered_map<Value, Value> stand_ins;
    for (const Value value : made_of_sources(decoder.results(), is_source)) {
        const std::string name = fmt::format("ortrain.encoded{}", stand_ins.size());
        encoder.outputs.push_back({name, value});
        stand_ins[value] = decoder.inputs.emplace_back(input(block.graph, name, value.type()));
    }
    if (!stand_ins.empty()) block.encoder = std::make_shared<Forward>(std::move(encoder), provider_);
    block.decoder =
        std::make_shared<Forward>(decoder.with_results(substitute(decoder.results(), stand_ins)), provider_);
    return block;
}

std::vector<Tensor> Decoder::run(std::span<const int32_t> tokens, int64_t width, size_t outputs) {
    feed(tokens, width);
    const Block& block = block_for(width);
    check_ids(block.ranges, feeds_);
    if (block.encoder && std::exchange(encoded_width_, width) != width) {
        const auto& names = block.encoder->computation.outputs;
        const std::vector<Tensor> encoded = runner_.run(block.encoder, feeds_, names.size());
        for (size_t i = 0; i < names.size(); ++i) feeds_[names[i].name] = encoded[i];
    }
    return runner_.run(block.decoder, feeds_, outputs);
}

Tensor Decoder::next_logits(std::span<const int32_t> tokens) {
    const int64_t length = std::ssize(tokens);
    ensure(length > 0 && length <= limit_, "the sequence fits the model");
    if (const int64_t finished = (length - 1) / block_length * block_length; cached_ && finished > past_) {
        const std::vector<Tensor> results =
            run(tokens.subspan(past_, finished - past_), finished - past_, 1 + cache_inputs_.size());
        for (size_t i = 0; i < cache_inputs_.size(); ++i) feeds_[cache_inputs_[i]] = results[1 + i];
        past_ = finished;
    }
    const int64_t end = is_length_fixed_ ? limit_ : std::min(align_up(length, block_length), limit_);
    return run(tokens.subspan(past_), end - past_, 1).front();
}

}  // namespace ortrain
