#include <nlohmann/json.hpp>

#include "data/encoders/number_fields.h"
#include "data/encoders/text_columns.h"
#include "data/encoders/text_encoder.h"
#include "data/words.h"
#include "formats/hash.h"
#include "ops/ops.h"
#include "tasks/registry.h"
#include "tasks/supervised.h"

/// --task embed: one vector for each text, such that texts which belong together have a high cosine
/// (Reimers and Gurevych, 2019).
namespace ortrain {
namespace {

enum class Pooling : uint8_t { Mean, Cls, Max, Last };
constexpr std::array<std::string_view, 4> pooling_names{"mean", "cls", "max", "last"};

/// In 1_Pooling/config.json, after "pooling_mode_".
constexpr std::array pooling_keys{"mean_tokens", "cls_token", "max_tokens", "lasttoken"};
constexpr const char* pooling_file = "1_Pooling/config.json";

std::string_view format_as(Pooling pooling) { return pooling_names[static_cast<size_t>(pooling)]; }

struct Options {
    std::optional<Pooling> pooling;
    double max_score = 1;

    void declare(OptionSet& options) {
        // clang-format off
        options.add("Embeddings", {
            single("--pooling", "MODE", "How tokens become one embedding: mean, cls, max or last. Default: as the model's files say, or mean",
                   pooling, one_of<Pooling>(pooling_names), Match::Resume),
            single("--max-score", "F", "The score of a pair that means the same. Default: 1",
                   max_score, positive_number, Match::ResumeWarns),
        });
        // clang-format on
    }
};

constexpr const char* score_field = "score";
constexpr const char* ids_field = "document_ids";

/// Of the fields of each text of an example.
std::string prefix_of(size_t text) {
    constexpr std::array usual{"anchor.", "positive.", "negative."};
    return text < usual.size() ? usual[text] : fmt::format("negative{}.", text - 1);
}

// The data.

std::optional<size_t> score_column(const Records& records, const Reading& reading) {
    const Names& given = reading.options.label_columns;
    if (!given.empty()) return records.require(given.front(), "--label-column");
    const Names& trained = reading.settled.label_columns;
    if (const auto column = trained.empty() ? std::nullopt : records.find(trained.front())) return column;
    return records.find_any(std::array<std::string_view, 2>{"score", "label"});
}

/// In the file's order, without those that only name a row.
Records::Columns text_columns(const Records& records, const Reading& reading) {
    const Records::Columns ignored = records.require_all(reading.options.ignored_columns, "--ignore-column");
    const std::optional<size_t> score = score_column(records, reading);
    Records::Columns columns;
    for (size_t column = 0; column < records.names().size(); ++column) {
        const std::string name = folded(records.names()[column]);
        const bool is_key = name == "id" || name == "uuid" || name.ends_with("_id");
        if (records.kind_of(column) == Cell::Kind::Text && !is_key && column != score &&
            std::ranges::count(ignored, column) == 0)
            columns.push_back(column);
    }
    return columns;
}

/// One text and a label for each example are most likely meant for a classifier.
Error lacks_classifier(const Records& records, size_t labels) {
    Dictionary classes;
    records.scan([&](const Records::Row& row) { classes.add(row.text(labels)); });
    return bad_input(
        "it has one text and a {} for each example, but the model ends in no head; to classify add --pool "
        "mean "
        "--new-head {}, or to embed name two or more texts with --text-column",
        shown(records.names()[labels]), classes.size());
}

/// As the flags say, as in training, or else all that there are.
Records::Columns compared_columns(const Records& records, const Reading& reading) {
    const Names& given = reading.options.text_columns;
    const Names& trained = reading.settled.text->columns;
    const auto is_there = [&](const std::string& name) { return records.find(name).has_value(); };
    const bool as_trained =
        reading.use == DataUse::HeldOut && trained.size() > 1 && std::ranges::all_of(trained, is_there);
    const bool is_named = !given.empty() || as_trained;
    Records::Columns columns = is_named
                                   ? records.require_all(given.empty() ? trained : given, "--text-column")
                                   : text_columns(records, reading);
    const auto is_negative = [&](size_t column) {
        return folded(records.names()[column]).starts_with("neg");
    };
    // Sorted keys put 'negative' before 'positive', and that before 'query'.
    const auto place = [&](size_t column) {
        const std::string name = folded(records.names()[column]);
        return name == "anchor" || name == "query" ? 0 : is_negative(column) ? 2 : 1;
    };
    if (!is_named) std::ranges::stable_sort(columns, {}, place);
    if (columns.size() >= 2 &&
        (is_named || columns.size() <= 3 || std::all_of(columns.begin() + 2, columns.end(), is_negative)))
        return columns;
    if (const auto labels = records.find("label"); labels && columns.size() == 1)
        throw lacks_classifier(records, *labels);
    throw bad_input(
        "embed compares an anchor with a positive and any negatives, but the texts are {}; name two or more "
        "with --text-column, in that order, or add --new-head and --pool to classify",
        listed(records.names(columns)));
}

size_t lone_column(const Records& records, const Reading& reading) {
    const Names& given = reading.options.text_columns;
    const Records::Columns columns =
        given.empty() ? text_columns(records, reading) : records.require_all(given, "--text-column");
    if (columns.size() == 1) return columns.front();
    if (const auto usual = given.empty() ? records.find_any(text_column_names) : std::nullopt) return *usual;
    throw bad_input("an embedding is of one text, but the texts are {}; name one with --text-column",
                    listed(records.names(columns)));
}

void encode_scores(const Records& records, size_t column, double max_score, Reading& reading) {
    encode_numbers(records, column, score_field, reading);
    const Tensor& scores = reading.contents.arrays.at(score_field);
    records.scan([&](const Records::Row& row) {
        if (std::abs(scores.number(row.number)) <= static_cast<float>(max_score)) return;
        throw bad_input(
            "line {}: {} is {}, but a cosine reaches only {}; give the top of the scale with --max-score, "
            "such as --max-score {}",
            row.line, shown(records.names()[column]), shown(row.text(column)), max_score,
            std::ceil(std::ranges::max(scores.numbers())));
    });
    reading.settled.label_columns = {records.names()[column]};
}

/// Numbers the distinct documents, so that one which answers several queries is ranked once.
void encode_document_ids(const Records& records, std::span<const size_t> columns, Reading& reading) {
    std::unordered_map<uint64_t, int32_t> id_of_hash;
    std::vector<int32_t> ids;
    records.scan([&](const Records::Row& row) {
        for (const size_t column : columns)
            ids.push_back(
                id_of_hash.try_emplace(hash_of(trimmed(row.text(column))), id_of_hash.size()).first->second);
    });
    reading.contents.arrays[ids_field] =
        Tensor::of({std::ssize(ids) / std::ssize(columns), std::ssize(columns)}, ids);
}

void encode(const Records& records, double max_score, Reading& reading) {
    TextEncoder text(reading);
    if (!reading.wants_labels()) return text.encode(records, lone_column(records, reading));

    const Records::Columns columns = compared_columns(records, reading);
    const Names names = reading.settled.text->columns = records.names(columns);
    for (size_t i = 0; i < columns.size(); ++i) text.encode(records, columns[i], prefix_of(i));
    const std::optional<size_t> score = score_column(records, reading);
    if (!score) {
        reading.note("the anchor is {}, and its positive {}", shown(names[0]), shown(names[1]));
        if (names.size() > 2) reading.note("the negatives are in {}", listed(std::span(names).subspan(2)));
        return encode_document_ids(records, std::span(columns).subspan(1), reading);
    }
    if (columns.size() > 2)
        throw bad_input("{} scores a pair, but the texts are {}; name two with --text-column",
                        shown(records.names()[*score]), listed(names));
    encode_scores(records, *score, max_score, reading);
}

// The model.

Pooling published_pooling(const ModelSetup& setup) {
    const ModelFiles files(setup.path);
    const nlohmann::json config = files.json(pooling_file);
    Names modes;
    for (const auto& [key, value] : config.items()) {
        if (key == "pooling_mode" && value.is_string()) modes.push_back(value);
        if (key.starts_with("pooling_mode_") && value == true)
            modes.push_back(key.substr(std::size("pooling_mode")));
    }
    if (modes.empty()) return Pooling::Mean;
    for (size_t i = 0; i < pooling_keys.size(); ++i) {
        if (modes == Names{pooling_keys[i]} || modes == Names{std::string(pooling_names[i])})
            return static_cast<Pooling>(i);
    }
    throw unsupported(
        "{} pools by {}, which ortrain cannot; export the model with its pooling, or give --pooling",
        files.find(pooling_file).string(), quoted_list(modes));
}

/// `mask` is [N, T, 1], and the padding may be on either side. Only Cls can do without one.
Value pool(Value tokens, Value mask, Pooling pooling) {
    if (!mask) return slice(tokens, 1, 0, 1);
    if (pooling == Pooling::Max) return reduce_max(where(mask > 0, tokens, -1e9), {1});
    const Value place = cumulate(Combine::Sum, mask, 1);
    if (pooling == Pooling::Cls) mask = where(equal(place, 1), mask, 0);
    if (pooling == Pooling::Last) mask = where(equal(place, reduce_sum(mask, {1})), mask, 0);
    return reduce_sum(tokens * mask, {1}) / max(reduce_sum(mask, {1}), 1e-9);
}

Value unit_rows(Value x) { return x / sqrt(max(reduce_sum(square(x), {1}), 1e-24)); }

// The losses.

/// Each anchor must pick its positive from all the positives and negatives of the batch (Henderson et al.,
/// 2017).
LossTerms in_batch_negatives(Batch& batch, Values texts) {
    constexpr double scale = 20;
    for (Value& rows : texts) rows = batch.whole(rows);
    const Value documents = concat({texts.begin() + 1, texts.end()}, 0);
    const Value scores = scale * matmul(texts.front(), matrix_transpose(documents));
    return batch.own_terms(cross_entropy(scores, iota(batch.graph(), scores.dim(0)), 1));
}

class Embed final : public Task {
public:
    explicit Embed(ModelSetup setup) : Task(std::move(setup)), options_(options_in<Options>(settings)) {
        if (settings.names_a_loss())
            throw bad_input("--task embed has its own losses; leave out --loss and --loss-output");
        refuse_loss_flags(settings, "--task embed");
        const bool has_pooled =
            std::ranges::count(model.graph().outputs, "sentence_embedding", &OnnxValue::name) > 0;
        if (has_pooled && settings.targets.empty() && !settings.new_head && !options_.pooling) {
            targets = {"sentence_embedding"};
        } else if (!options_.pooling && !settings.new_head) {
            refuse_missing_layers();
            pooling_ = published_pooling(*this);
        }
        pooling_ = options_.pooling.value_or(pooling_);
        if (targets.front() == "logits" && settings.targets.empty() && !settings.new_head) {
            throw bad_input(
                "{} gives 'logits', which are no embedding; use the model without its head, or name its "
                "hidden states with --target",
                path.string());
        }
        // A training graph stores the settings, and has no folder to tell these.
        settings.task = "embed";
        if (!is_pooled()) settings.task_options["--pooling"] = {std::string(format_as(pooling_))};

        inputs_ = needed_inputs();
        const std::vector<OnnxValue>& declared = model.graph().inputs;
        const auto mask = std::ranges::find(declared, mask_name, &OnnxValue::name);
        if (mask != declared.end() && mask->type &&
            std::ranges::count(inputs_, mask_name, &OnnxValue::name) == 0)
            inputs_.push_back(*mask);
    }

    void add_needs(DataNeeds& needs) const override {
        needs.labels = DataNeeds::Labels::Numbers;
        needs.inputs = with_mask(std::move(needs.inputs));
        needs.encode = [top = options_.max_score](const Records& records, Reading& reading) {
            encode(records, top, reading);
        };
    }

    std::vector<FieldSpec> input_fields(std::vector<FieldSpec> inputs,
                                        const std::set<std::string>& offered) const override {
        inputs = with_mask(std::move(inputs));
        if (offered.contains(inputs.front().name)) return inputs;
        std::vector<FieldSpec> fields;
        for (size_t text = 0; text < texts_in(offered); ++text) {
            for (const FieldSpec& input : inputs) fields.emplace_back(input).name.insert(0, prefix_of(text));
        }
        return fields;
    }

    Objective objective(Batch& batch) const override {
        if (!batch.options().has_loss) {
            const Value embeddings = embed(batch, "");
            return {{}, {{.target = "embeddings", .output = embeddings, .prediction = embeddings}}};
        }
        if (batch.options().call.shapes.contains(inputs_.front().name) &&
            batch.offers(inputs_.front().name)) {
            throw bad_input(
                "embed compares texts, but the data has one '{0}'; give a table of pairs, or arrays named "
                "anchor.{0}, positive.{0} and so on",
                inputs_.front().name);
        }
        Values texts;
        while (texts.size() < texts_in(batch.options().offered))
            texts.push_back(embed(batch, prefix_of(texts.size())));
        Head head{.target = "embeddings", .output = texts.front(), .prediction = texts.front()};
        batch.offers(score_field) ? fit_scores(batch, texts, head) : rank_documents(batch, texts, head);
        head.description += fmt::format(
            ", on {}'{}'", is_pooled() ? "" : fmt::format("the {} pooling of ", pooling_), targets.front());
        return {{head}, {head}};
    }

    std::string_view name() const override { return "embed"; }
    bool spans_batch() const override { return true; }

    Settings record() const override {
        Settings loss{.task = settings.task, .task_options = settings.task_options};
        if (!settings.new_head) loss.targets = settings.targets;
        return loss;
    }

    ConfigChanges config_changes(const Head& answer, const Names& /*output_names*/) const override {
        if (is_pooled() || !options_.pooling) return {};
        nlohmann::json changes{{"word_embedding_dimension", answer.output.dim(1).constant()},
                               {"pooling_mode", nullptr},
                               {"pooling_mode_mean_sqrt_len_tokens", false},
                               {"pooling_mode_weightedmean_tokens", false}};
        for (size_t i = 0; i < pooling_keys.size(); ++i)
            changes[fmt::format("pooling_mode_{}", pooling_keys[i])] = i == static_cast<size_t>(pooling_);
        return {{pooling_file, changes.dump()}};
    }

private:
    /// The pooling reads the mask, even where the model does not.
    std::vector<FieldSpec> with_mask(std::vector<FieldSpec> inputs) const {
        if (inputs.size() < inputs_.size())
            inputs.push_back({inputs_.back().name, inputs_.back().type->dtype, inputs.front().shape});
        return inputs;
    }

    bool is_pooled() const {
        const std::vector<OnnxValue>& outputs = model.graph().outputs;
        const auto output = std::ranges::find(outputs, targets.front(), &OnnxValue::name);
        return output != outputs.end() && output->type && output->type->shape.size() == 2;
    }

    /// sentence-transformers applies those after the pooling, and they are no part of this file.
    void refuse_missing_layers() const {
        const std::filesystem::path dense = ModelFiles(path).find("2_Dense/config.json");
        if (dense.empty()) return;
        throw unsupported(
            "{} lacks the layer of {}; export it with its 'sentence_embedding', or give --pooling to do "
            "without",
            path.string(), dense.parent_path().string());
    }

    /// Two, unless the data has more.
    size_t texts_in(const std::set<std::string>& offered) const {
        size_t texts = 2;
        while (offered.contains(prefix_of(texts) + inputs_.front().name)) ++texts;
        return texts;
    }

    /// Without shapes, as in a training graph, each text has a length of its own.
    static Value field_for(Batch& batch, const OnnxValue& input, const std::string& prefix) {
        const InputShapes& shapes = batch.options().call.shapes;
        if (shapes.contains(prefix + input.name))
            return batch.field(prefix + input.name, {input.type->dtype, shapes.at(prefix + input.name)});
        Shape shape = shapes.at(input.name);
        for (Dim& dim : std::span(shape).subspan(1)) {
            if (!dim.is_constant())
                dim = Dim::symbol(fmt::format("{}_{}", prefix.substr(0, prefix.size() - 1), dim));
        }
        return batch.field(prefix + input.name, {input.type->dtype, shape});
    }

    Value embed(Batch& batch, const std::string& prefix) const {
        Arguments arguments;
        Value mask;
        for (const OnnxValue& input : inputs_) {
            arguments[input.name] = field_for(batch, input, prefix);
            if (input.name.find("mask") != std::string::npos && input.type->shape.size() == 2)
                mask = arguments[input.name];
        }
        const Value output = at_least_float32(batch.call(module(), arguments).front());
        if (output.rank() == 2) return unit_rows(output);
        if (output.rank() != 3 || (pooling_ != Pooling::Cls && !mask)) {
            throw bad_input(
                "embed needs a vector for each text, or one for each token and an {}, but '{}' is {}; choose "
                "another --target, or export the model with a mask",
                mask_name, targets.front(), output.type());
        }
        return unit_rows(
            squeeze(pool(output, mask ? unsqueeze(cast(mask, output.dtype()), {2}) : mask, pooling_), {1}));
    }

    void fit_scores(Batch& batch, const Values& texts, Head& head) const {
        const Value cosines = head.offers["similarity"] = squeeze(reduce_sum(texts[0] * texts[1], {1}), {1});
        head.labels = batch.field(score_field, cosines.type());
        head.terms = mse_loss.terms({cosines, head.labels / options_.max_score});
        head.description = "mse of the cosine against the score";
    }

    static void rank_documents(Batch& batch, const Values& texts, Head& head) {
        head.terms = in_batch_negatives(batch, texts);
        head.is_in_nats = true;
        head.description = "in-batch negatives";
        if (!batch.options().call.inference) return;
        const Type ids{DType::I32, {texts.front().dim(0), std::ssize(texts) - 1}};
        head.offers = {{"queries", texts.front()},
                       {"documents", stack({texts.begin() + 1, texts.end()}, 1)},
                       {"document_ids", batch.offers(ids_field) ? batch.field(ids_field, ids)
                                                                : full(batch.graph(), ids, -1)}};
    }

    Options options_;
    Pooling pooling_ = Pooling::Mean;
    std::vector<OnnxValue> inputs_;
};

/// A folder whose model ends in no head.
bool claims(const ModelSetup& setup) {
    constexpr std::array hidden_states{"last_hidden_state", "token_embeddings", "sentence_embedding"};
    return !setup.source.folder.empty() && !setup.settings.names_a_loss() && !setup.settings.new_head &&
           std::ranges::count(hidden_states, setup.targets.front()) > 0;
}

}  // namespace

extern const TaskKind embed_task{
    "embed", claims, [](ModelSetup setup) -> TaskPtr { return std::make_shared<Embed>(std::move(setup)); },
    declare_new<Options>};

}  // namespace ortrain
