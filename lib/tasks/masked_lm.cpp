#include <random>
#include <utility>

#include "base/csv.h"
#include "data/encoders/text_columns.h"
#include "data/encoders/windows.h"
#include "data/flat_records.h"
#include "data/words.h"
#include "formats/hash.h"
#include "ops/ops.h"
#include "tasks/next_tokens.h"
#include "tasks/registry.h"

/// --task masked-lm: some tokens of each text are hidden, and the model has to tell what they were (Devlin et
/// al., 2019). They are drawn afresh in each epoch (Liu et al., 2019).
namespace ortrain {
namespace {

constexpr const char* blanks_field = "blanks";

struct Options {
    double share = 0.15;
    std::string mask_token;

    void declare(OptionSet& options) {
        // clang-format off
        options.add("Masked language models", {
            single("--mask-share", "F", "The share of tokens that the model has to predict. Default: 0.15",
                   share, fraction, Match::ResumeWarns),
            single("--mask-token", "TOKEN", "The token that hides another. Default: [MASK] or <mask>", mask_token, any_text, Match::Resume),
        });
        // clang-format on
    }
};

// The data.

int32_t mask_id(const Tokenizer& tokenizer, const Options& options) {
    const Names names = options.mask_token.empty() ? Names{"[MASK]", "<mask>"} : Names{options.mask_token};
    for (const std::string& name : names) {
        if (const std::optional<int32_t> id = tokenizer.id_of(name)) return *id;
    }
    throw bad_input("the tokenizer has no token {}; name its mask with --mask-token", shown(names.front()));
}

/// Of the chosen tokens, 80% become the mask, 10% another token, and 10% stay.
struct Masking {
    std::shared_ptr<const PaddedTokens> padded;
    int64_t opening;  ///< special tokens before each text
    int64_t closing;  ///< and after it
    double share;
    int32_t mask;
    int32_t vocabulary;

    /// Calls `visit(place, original, replacement)`. Evaluation always draws the same ones.
    void draw(int64_t row, const Selection& selection, const auto& visit) const {
        const Tokens::Ids ids = padded->tokens.ids(row);
        std::mt19937_64 random(hash_of(std::array{row}, selection.augmentation.value_or(0)));
        for (int64_t at = opening; at < std::ssize(ids) - closing; ++at) {
            const double fate = static_cast<double>(random() >> 11) * 0x1p-53 / share;
            const int32_t id = ids[at];
            if (fate < 1)
                visit(at, id,
                      fate < 0.8   ? mask
                      : fate < 0.9 ? static_cast<int32_t>(random() % vocabulary)
                                   : id);
        }
    }

    void hide(int64_t row, const Selection& selection, std::span<int32_t> ids) const {
        std::ranges::copy(padded->tokens.ids(row), ids.begin());
        draw(row, selection,
             [&](int64_t at, int32_t /*original*/, int32_t replacement) { ids[at] = replacement; });
    }

    void label(int64_t row, const Selection& selection, std::span<int32_t> labels) const {
        draw(row, selection,
             [&](int64_t at, int32_t original, int32_t /*replacement*/) { labels[at] = original; });
    }
};

/// Text that spells the mask is no blank in training.
Tokenizer::Ids ids_of(std::string_view text, const Tokenizer& tokenizer, bool is_literal) {
    if (!is_literal) return tokenizer.encode(text);
    Tokenizer::Ids ids;
    for (const Tokenizer::Token& token : tokenizer.tokens(text, std::array{Tokenizer::Span{0, text.size()}}))
        ids.push_back(token.id);
    return ids;
}

struct Text {
    int64_t line;
    std::string text;
    Tokenizer::Ids ids;
};

void add_windows(std::vector<Text> texts, Windows& windows, const Reading& reading) {
    const Tokenizer& tokenizer = windows.tokenizer();
    in_parallel(std::ssize(texts), reading.options.threads, [&](int64_t at) {
        texts[at].ids = ids_of(texts[at].text, tokenizer, reading.wants_labels());
    });
    const size_t room = windows.room(false);
    for (const auto& [line, text, ids] : texts) {
        if (!ids.empty()) windows.begin_record(line);
        for (size_t first = 0; first < ids.size(); first += room) {
            const Tokenizer::Ids part(ids.begin() + first, ids.begin() + std::min(first + room, ids.size()));
            windows.add(tokenizer.frame(part, std::nullopt, windows.max_length()), {});
        }
    }
}

std::shared_ptr<const PaddedTokens> encode_texts(const Records& records, Windows& windows, Reading& reading) {
    constexpr size_t batch_bytes = 1 << 18;
    const size_t column = choose_text_columns(records, {}, reading).front();
    std::vector<Text> waiting;
    size_t bytes = 0;
    records.scan([&](const Records::Row& row) {
        waiting.push_back({row.line, std::string(row.text(column))});
        bytes += sizeof(Text) + waiting.back().text.size();
        if (bytes < batch_bytes) return;
        add_windows(std::exchange(waiting, {}), windows, reading);
        bytes = 0;
    });
    add_windows(std::move(waiting), windows, reading);
    reading.settled.text->columns = {records.names()[column]};
    return windows.finish("text", "", 0);
}

/// The places of each example's masks, padded with -1.
Tensor blanks_in(const Tokens& tokens, int32_t mask) {
    std::vector<Extents> places(tokens.examples());
    int64_t most = 0;
    for (int64_t row = 0; row < tokens.examples(); ++row) {
        const Tokens::Ids ids = tokens.ids(row);
        for (int64_t at = 0; at < std::ssize(ids); ++at) {
            if (ids[at] == mask) places[row].push_back(at);
        }
        most = std::max(most, std::ssize(places[row]));
    }
    if (most == 0)
        throw bad_input("no text has a blank to fill; write the model's mask, such as [MASK], for each");
    Extents all;
    for (Extents& own : places) {
        own.resize(most, -1);
        all.insert(all.end(), own.begin(), own.end());
    }
    return Tensor::of({tokens.examples(), most}, all);
}

void encode(const Records& records, const Options& options, Reading& reading) {
    Windows windows(reading);
    const Tokenizer& tokenizer = windows.tokenizer();
    const int32_t mask = mask_id(tokenizer, options);
    const std::shared_ptr<const PaddedTokens> padded = encode_texts(records, windows, reading);
    Contents& contents = reading.contents;
    if (!reading.wants_labels()) return void(contents.arrays[blanks_field] = blanks_in(padded->tokens, mask));

    const int64_t opening = std::ssize(tokenizer.opening());
    const int64_t closing = windows.max_length() - static_cast<int64_t>(windows.room(false)) - opening;
    const auto largest = static_cast<int32_t>(tokenizer.size() - 1);
    const Masking masking{padded, opening, closing, options.share, mask, largest + 1};
    contents.lazy[ids_input(reading)] =
        array_beside(padded, {std::bind_front(&Masking::hide, masking), padded->padding, largest, true});
    contents.lazy[std::string(labels_name)] =
        array_beside(padded, {std::bind_front(&Masking::label, masking), ignored_label, largest, true});
}

// The task.

/// For each blank its likeliest token, and that token's probability: [N, blanks, 2].
Value fill_blanks(Batch& batch, Value logits) {
    const Value blanks =
        batch.field(blanks_field, {DType::I64, batch.options().call.shapes.at(blanks_field)});
    const Value places =
        expand(unsqueeze(max(blanks, 0), {2}), {logits.dim(0), blanks.dim(1), logits.dim(2)});
    const Value probabilities = softmax(at_least_float32(gather_elements(logits, places, 1)), 2);
    return concat({cast(top_k_indices(probabilities, 2, 1, true), probabilities.dtype()),
                   reduce_max(probabilities, {2})},
                  2);
}

class MaskedLm final : public Task {
public:
    explicit MaskedLm(ModelSetup setup) : Task(std::move(setup)), options_(options_in<Options>(settings)) {
        refuse_another_loss(settings, "masked-lm");
        if (options_.share == 0)
            throw bad_input("--mask-share 0 would leave nothing to learn; give more, such as 0.15");
        settings.task = "masked-lm";
    }

    void add_needs(DataNeeds& needs) const override {
        needs.labels = DataNeeds::Labels::NextTokens;
        needs.encode = [options = options_](const Records& records, Reading& reading) {
            encode(FlatRecords(records), options, reading);
        };
    }

    std::vector<FieldSpec> input_fields(std::vector<FieldSpec> inputs,
                                        const std::set<std::string>& offered) const override {
        if (offered.contains(blanks_field)) inputs.push_back({blanks_field, DType::I64, {FieldSpec::any}});
        return inputs;
    }

    Objective objective(Batch& batch) const override {
        Head head = token_head(batch, *this);
        head.description = fmt::format("cross-entropy of '{}' at the masked tokens", head.target);
        if (batch.options().has_loss) return {{head}, {head}};
        if (!batch.offers(blanks_field)) return {{}, {head}};
        const Value filled = fill_blanks(batch, head.prediction);
        return {{}, {{.target = blanks_field, .output = filled, .prediction = filled}}};
    }

    std::string_view name() const override { return "masked-lm"; }

    Settings record() const override {
        return {.task = settings.task, .task_options = settings.task_options, .targets = settings.targets};
    }

    std::string table_of(const Predictions& predictions) const override {
        const Dataset& data = predictions.data;
        if (!predictions.arrays.contains(blanks_field)) return Task::table_of(predictions);
        const Tensor& filled = predictions.arrays.at(blanks_field);
        const Tensor& blanks = data.arrays().at(blanks_field);
        const Tokenizer tokenizer =
            Tokenizer::parse(Preprocessing::parse(predictions.preprocessing).text->tokenizer);
        std::string table = format_csv_row({"example", "token", "probability"});
        for (int64_t at = 0; at < blanks.size(); ++at) {
            if (blanks.integer(at) < 0) continue;
            const std::string token =
                tokenizer.decode(std::array{static_cast<int32_t>(filled.number(2 * at))});
            table += format_csv_row({data.example_name(at / blanks.shape()[1]),
                                     spreadsheet_text(std::string(trimmed(token))),
                                     fmt::format("{:.6g}", filled.number(2 * at + 1))});
        }
        return table;
    }

private:
    Options options_;
};

/// The hub's BERT names this architecture, and so does an export of its body alone.
bool claims(const ModelSetup& setup) {
    return !setup.source.folder.empty() && !setup.settings.names_a_loss() && !setup.settings.new_head &&
           is_architecture(setup, "ForMaskedLM") && scores_vocabulary(setup);
}

}  // namespace

extern const TaskKind masked_lm_task{
    "masked-lm", claims,
    [](ModelSetup setup) -> TaskPtr { return std::make_shared<MaskedLm>(std::move(setup)); },
    declare_new<Options>};

}  // namespace ortrain
