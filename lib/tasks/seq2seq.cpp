#include "tasks/seq2seq.h"

#include <nlohmann/json.hpp>

#include "data/encoders/text_columns.h"
#include "data/encoders/text_encoder.h"
#include "data/flat_records.h"
#include "data/words.h"
#include "tasks/next_tokens.h"
#include "tasks/registry.h"
#include "tasks/speech.h"

/// --task seq2seq: an encoder reads a source, and a decoder writes its target, such as a translation or a
/// summary. In training the decoder is given the true tokens so far (Williams and Zipser, 1989).
namespace ortrain {
namespace {

constexpr const char* start_flag = "--decoder-start";

struct Options {
    std::optional<int64_t> start;
    std::string language;

    void declare(OptionSet& options) {
        // clang-format off
        options.add("Sequence to sequence", {
            single(start_flag, "ID", "The decoder's first token. Default: decoder_start_token_id of config.json",
                   start, any_integer, Match::Resume),
            single(language_flag, "CODE", "The language that Whisper hears, such as en. Default: as its files say", language, any_text),
        });
        // clang-format on
    }
};

// The data.

struct Columns {
    std::optional<size_t> source;
    std::optional<size_t> target;
};

/// As the flags say, as in training, or by the usual names.
Columns find_columns(const Records& records, const Reading& reading) {
    constexpr std::array<std::string_view, 9> sources{
        "source", "src", "input", "input_text", "prompt", "article", "document", "dialogue", "text"};
    constexpr std::array<std::string_view, 9> targets{"target",      "tgt",        "output",
                                                      "target_text", "completion", "response",
                                                      "highlights",  "summary",    "answer"};
    const auto find = [&](const std::string& given, const std::string& trained,
                          std::span<const std::string_view> usual, std::string_view flag) {
        if (!given.empty()) return std::optional(records.require(given, flag));
        const std::optional<size_t> again = trained.empty() ? std::nullopt : records.find(trained);
        return again ? again : records.find_any(usual);
    };
    const DataOptions& options = reading.options;
    const TextState& text = *reading.settled.text;
    Columns columns{find(options.prompt_column, text.prompt_column, sources, "--prompt-column"),
                    find(options.response_column, text.response_column, targets, "--response-column")};
    if (!columns.source) columns.source = records.find("question");
    if (columns.source && (columns.target || !reading.wants_labels())) return columns;
    throw bad_input(
        "seq2seq takes 'source' and 'target', but the records have {}; name the two with --prompt-column and "
        "--response-column",
        listed(records.names()));
}

Tokens tokens_of(const Records& records, size_t column, const TextEncoder& text, Reading& reading) {
    Collector collector(Collector::Form::Framed, text.tokenizer(), text.max_length(), reading);
    records.scan([&](const Records::Row& row) { collector.add(row, {{text_at(records, row, column)}}); });
    return collector.finish("texts in " + shown(records.names()[column]));
}

/// The decoder reads each target from its start token on, and so one place later than it is scored.
void encode_targets(const std::shared_ptr<const Tokens>& targets, int32_t start, TextEncoder& text,
                    Reading& reading) {
    Tokens shifted;
    for (int64_t row = 0; row < targets->examples(); ++row) {
        Tokens::Ids ids = targets->ids(row);
        std::shift_right(ids.begin(), ids.end(), 1);
        ids.front() = start;
        shifted.add_example(ids, Tokens::Ids(ids.size()));
    }
    const auto padded =
        text.add_fields(std::move(shifted), Collector::Form::Joined, std::string(decoder_prefix));

    const auto labels = [targets](int64_t row, const Selection& /*selection*/, std::span<int32_t> values) {
        std::ranges::copy(targets->ids(row), values.begin());
    };
    Contents& contents = reading.contents;
    contents.lazy.erase(fmt::format("{}{}", decoder_prefix, labels_name));
    contents.lazy[std::string(labels_name)] =
        array_beside(padded, {labels, ignored_label, targets->largest_id()});
    targets->account_in(contents);
}

void encode(const Records& records, int32_t start, Reading& reading) {
    TextEncoder text(reading);
    const auto [source, target] = find_columns(records, reading);
    Tokens sources = tokens_of(records, *source, text, reading);
    if (!reading.wants_labels()) reading.contents.originals = sources;
    const Tokens targets = reading.wants_labels() ? tokens_of(records, *target, text, reading) : sources;
    text.add_fields(std::move(sources), Collector::Form::Framed);
    encode_targets(std::make_shared<const Tokens>(targets), start, text, reading);
    if (!reading.wants_labels()) return;
    reading.settled.text->prompt_column = records.names()[*source];
    reading.settled.text->response_column = records.names()[*target];
    reading.note("the source is {}, and the target {}", shown(records.names()[*source]),
                 shown(records.names()[*target]));
}

/// Once the sounds are the encoder's input, what is left to fill is the decoder's, as for any text.
void encode_transcripts(const Records& records, const std::vector<FieldSpec>& decoder_inputs, int32_t start,
                        const std::string& language, Reading& reading) {
    reading.needs.inputs = decoder_inputs;
    TextEncoder text(reading);
    encode_targets(std::make_shared<const Tokens>(transcript_tokens(records, text, start, language, reading)),
                   start, text, reading);
}

// The task.

class Seq2Seq final : public Task {
public:
    explicit Seq2Seq(ModelSetup setup) : Task(std::move(setup)) {
        refuse_another_loss(settings, "seq2seq");
        if (!has_encoder(model)) {
            throw bad_input(
                "seq2seq needs a folder with encoder_model.onnx and decoder_model.onnx, or a model with the "
                "input 'decoder_input_ids', but {} is neither; for a decoder alone, use --task causal-lm",
                path.string());
        }
        settings.task = "seq2seq";
        settings.task_options[start_flag] = {std::to_string(decoder_start(*this))};
        const std::string given = options_in<Options>(settings).language;
        if (!transcribes(model) && !given.empty())
            throw bad_input("{} is for a model that hears speech; leave it out", language_flag);
        if (transcribes(model)) language_ = language_of(*this, given);
        if (!language_.empty()) settings.task_options[language_flag] = {language_};
    }

    void add_needs(DataNeeds& needs) const override {
        needs.labels = DataNeeds::Labels::NextTokens;
        if (transcribes(model)) return add_needs_of_speech(needs);
        std::erase_if(needs.inputs,
                      [](const FieldSpec& input) { return input.name.starts_with(decoder_prefix); });
        needs.encode = [start = decoder_start(*this)](const Records& records, Reading& reading) {
            encode(FlatRecords(records), start, reading);
        };
    }

    Objective objective(Batch& batch) const override {
        Head head = token_head(batch, *this);
        head.description = fmt::format("cross-entropy of '{}' against each token of the target", head.target);
        return {batch.options().has_loss ? std::vector{head} : std::vector<Head>(), {head}};
    }

    std::string_view name() const override { return "seq2seq"; }

    Settings record() const override {
        return {.task = settings.task, .task_options = settings.task_options, .targets = settings.targets};
    }

    ConfigChanges config_changes(const Head& /*answer*/, const Names& /*output_names*/) const override {
        return language_changes(*this, language_);
    }

private:
    void add_needs_of_speech(DataNeeds& needs) const {
        const auto is_heard = [](const FieldSpec& input) { return !input.name.starts_with(decoder_prefix); };
        const auto rest = std::ranges::stable_partition(needs.inputs, is_heard);
        std::vector<FieldSpec> decoder_inputs(rest.begin(), rest.end());
        for (FieldSpec& input : decoder_inputs) input.name.erase(0, decoder_prefix.size());
        needs.inputs.erase(rest.begin(), rest.end());
        needs.transcribes = true;
        needs.token_limit = [most = decoder_positions(*this)](int64_t enough) {
            return most < enough ? most : 0;
        };
        needs.encode = [decoder_inputs, start = decoder_start(*this), language = language_](
                           const Records& records, Reading& reading) {
            encode_transcripts(records, decoder_inputs, start, language, reading);
        };
    }

    std::string language_;
};

bool claims(const ModelSetup& setup) {
    return !setup.source.folder.empty() && !setup.settings.names_a_loss() && !setup.settings.new_head &&
           has_encoder(setup.model);
}

}  // namespace

bool has_encoder(const Model& model) {
    return std::ranges::count(model.graph().inputs, "decoder_input_ids", &OnnxValue::name) > 0;
}

bool transcribes(const Model& model) {
    const auto is_signal = [](const OnnxValue& input) {
        return input.name == "input_features" || input.name == "input_values" || input.name == "pixel_values";
    };
    return has_encoder(model) && std::ranges::any_of(model.graph().inputs, is_signal);
}

int32_t decoder_start(const ModelSetup& setup) {
    nlohmann::json id;
    for (const char* file : {"config.json", "generation_config.json"}) {
        if (auto stated = ModelFiles(setup.path).json(file)["decoder_start_token_id"]; !stated.is_null())
            id = std::move(stated);
    }
    if (const std::optional<int64_t> given = options_in<Options>(setup.settings).start) id = *given;
    if (id.is_number_integer() && id >= 0 && id <= INT32_MAX) return id;
    throw bad_input(
        "no config.json beside {} has a decoder_start_token_id; put the model's own there, or train with {} "
        "ID",
        setup.path.string(), start_flag);
}

extern const TaskKind seq2seq_task{
    "seq2seq", claims,
    [](ModelSetup setup) -> TaskPtr { return std::make_shared<Seq2Seq>(std::move(setup)); },
    declare_new<Options>};

}  // namespace ortrain
