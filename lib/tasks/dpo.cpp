#include "base/joined.h"
#include "data/encoders/conversations.h"
#include "data/encoders/text_encoder.h"
#include "data/words.h"
#include "losses/cross_entropy.h"
#include "onnx/edits.h"
#include "ops/ops.h"
#include "tasks/next_tokens.h"
#include "tasks/registry.h"
#include "tasks/supervised.h"
#include "text/unicode.h"

/// --task dpo: Direct Preference Optimization (Rafailov et al., 2023).
namespace ortrain {
namespace {

struct Options {
    double beta = 0.1;
    std::filesystem::path reference;

    void declare(OptionSet& options) {
        // clang-format off
        options.add("Preferences", {
            single("--beta", "F", "How close the model stays to its reference: the higher, the closer. Default: 0.1",
                   beta, positive_number, Match::ResumeWarns),
            single("--reference", "MODEL", "The model that DPO compares with. Default: in training, the model as it was", reference, any_text),
        });
        // clang-format on
    }
};

/// The columns of the two answers, and with a dot the prefixes of their fields.
constexpr std::array<std::string_view, 2> sides{"chosen", "rejected"};
std::string prefix_of(size_t side) { return fmt::format("{}.", sides[side]); }

constexpr std::string_view reference_prefix = "reference/";

// The data.

struct Columns {
    std::optional<size_t> prompt;  ///< without one, the prompt is what both answers begin with
    std::array<size_t, 2> answers;
};

Columns columns_of(const Records& records, const Reading& reading) {
    const std::optional<size_t> chosen = records.find(sides[0]);
    const std::optional<size_t> rejected = records.find(sides[1]);
    records.scan([&](const Records::Row& row) {
        if (chosen && rejected) return;
        throw bad_input(
            "line {}: the record has {}, but dpo takes 'chosen' and 'rejected', and usually 'prompt'; rename "
            "the columns",
            row.line, listed(records.names()));
    });
    if (const std::string& given = reading.options.prompt_column; !given.empty())
        return {records.require(given, "--prompt-column"), {*chosen, *rejected}};
    const std::string& trained = reading.settled.text->prompt_column;
    const std::array<std::string_view, 5> names{trained.empty() ? "prompt" : std::string_view(trained),
                                                "prompt", "question", "instruction", "input"};
    return {records.find_any(names), {*chosen, *rejected}};
}

/// What both texts begin with. A space at its end goes with the next word, as it does in a token.
size_t shared_size(std::string_view a, std::string_view b) {
    size_t size = std::ranges::mismatch(a, b).in1 - a.begin();
    while (size > 0 && size < a.size() && !text::starts_character(a[size])) --size;
    return size > 0 && a[size - 1] == ' ' ? size - 1 : size;
}

Error missing_prompt(int64_t line) {
    return bad_input(
        "line {}: 'chosen' and 'rejected' begin differently, so they hold no prompt; add a column "
        "'prompt', or name it with --prompt-column",
        line);
}

std::vector<Passage> passages_of(const Records& records, const Records::Row& row, const Columns& columns,
                                 size_t side) {
    const std::string answer = text_at(records, row, columns.answers[side]);
    if (columns.prompt) return {{text_at(records, row, *columns.prompt)}, {answer, true, true}};
    const size_t cut = shared_size(answer, text_at(records, row, columns.answers[1 - side]));
    if (cut == 0) throw missing_prompt(row.line);
    return {{answer.substr(0, cut)}, {answer.substr(cut), true, true}};
}

/// Some data sets have the prompt both in its column and before each answer.
Conversation conversation_at(const Records& records, const Records::Row& row, const Columns& columns,
                             size_t side) {
    const std::vector<Message> own = messages_at(records, row, columns.answers[side], "assistant");
    const std::vector<Message> other = messages_at(records, row, columns.answers[1 - side], "assistant");
    const auto answer = std::mismatch(own.begin(), own.end() - 1, other.begin(), other.end() - 1).first;
    std::vector<Message> prompt(own.begin(), answer);
    if (std::ranges::count(prompt, "user", &Message::role) == 0) {
        if (!columns.prompt) throw missing_prompt(row.line);
        prompt = joined(messages_at(records, row, *columns.prompt, "user"), prompt);
    }
    if (std::none_of(answer, own.end(), std::mem_fn(&Message::is_reply)))
        throw bad_input("line {}: '{}' has no reply of the assistant; add one, or drop the record", row.line,
                        sides[side]);
    return conversation_of(records, row, completed(std::move(prompt), {answer, own.end()}));
}

void encode(const Records& records, Reading& reading) {
    TextEncoder text(reading);
    const Columns columns = columns_of(records, reading);
    std::optional<ConversationEncoder> chat;
    if (holds_messages(records, columns.answers[0]) ||
        (columns.prompt && holds_messages(records, *columns.prompt)))
        chat.emplace(text.tokenizer(), reading);
    if (!reading.options.prompt_column.empty())
        reading.settled.text->prompt_column = reading.options.prompt_column;
    text.encode_alternatives({prefix_of(0), prefix_of(1)}, [&](Collector& collector, size_t side) {
        records.scan([&](const Records::Row& row) {
            if (reading.left_out.contains(row.number)) return;
            chat ? chat->add(row, conversation_at(records, row, columns, side), collector)
                 : collector.add(row, passages_of(records, row, columns, side));
        });
    });
}

// The model.

/// The same computation by the module as it was before any training. Its adapters are off, it shares the
/// frozen weights, and it has a copy of the others as their file holds them.
Value as_it_was(Batch& batch, const Module& module, Value result) {
    std::set<std::string_view> factors;
    for (const Adapter& adapter : module.model.adapters()) factors.insert({adapter.a, adapter.b});
    const auto is_zero = [](Value x) { return uniform_number(x) == 0; };
    return rewrite({&result, 1},
                   [&](const Node& node) -> Values {
                       if (node.as<op::MatMul>() && std::ranges::any_of(node.inputs, is_zero))
                           return {zeros_like(node.output())};
                       const auto* weight = node.as<op::Parameter>();
                       if (!weight || !module.trained.contains(weight->label)) return {};
                       if (factors.contains(weight->label)) return {zeros_like(node.output())};
                       const std::string label = fmt::format("{}{}", reference_prefix, weight->label);
                       return {batch.weight(
                           node.graph->add(op::Parameter{label, weight->initial, weight->dtype}))};
                   })
        .front();
}

class Dpo final : public Task {
public:
    explicit Dpo(ModelSetup setup) : Task(std::move(setup)), options_(options_in<Options>(settings)) {
        if (settings.names_a_loss() || settings.new_head || targets.size() > 1)
            throw bad_input(
                "--task dpo has its own loss, on the model's own logits; leave out --loss, "
                "--loss-output, --new-head and any second --target");
        refuse_loss_flags(settings, "--task dpo");
        settings.task = "dpo";
        inputs_ = needed_inputs();
        if (!options_.reference.empty()) open_reference();
    }

    void add_needs(DataNeeds& needs) const override {
        needs.labels = DataNeeds::Labels::NextTokens;
        needs.encode = encode;
    }

    std::vector<FieldSpec> input_fields(std::vector<FieldSpec> inputs,
                                        const std::set<std::string>& /*offered*/) const override {
        inputs.push_back({std::string(labels_name), DType::I64, inputs.front().shape});
        std::vector<FieldSpec> fields;
        for (size_t side = 0; side < sides.size(); ++side) {
            for (const FieldSpec& input : inputs) fields.emplace_back(input).name.insert(0, prefix_of(side));
        }
        return fields;
    }

    Settled settled(const Trial& /*trial*/) const override {
        ModelSetup language_model = *this;
        language_model.settings.losses = {&causal_lm_loss};
        check_causality(Supervised(std::move(language_model)));
        return {};
    }

    Objective objective(Batch& batch) const override {
        const Value own = log_likelihoods(batch, module());
        Head head{.target = "log_likelihoods", .output = own, .prediction = own, .is_in_nats = true};
        if (!batch.options().has_loss) return {{}, {head}};

        Value margins = head.offers["margins"] = margins_of(own);
        if (reference_ || is_training_) {
            margins = margins - stop_gradient(reference_ ? margins_of(log_likelihoods(batch, *reference_))
                                                         : as_it_was(batch, module(), margins));
            head.offers["reward_margins"] = margins;
        }
        head.terms = each_element(softplus(-options_.beta * margins));
        head.description = fmt::format("DPO with beta {}, {}", options_.beta, describe_reference());
        return {{head}, {head}};
    }

    std::string_view name() const override { return "dpo"; }
    std::vector<Module> frozen_modules() const override {
        return reference_ ? std::vector{*reference_} : std::vector<Module>();
    }

    /// A model differs in nothing from itself.
    TaskPtr without_training() const override {
        const auto task = std::make_shared<Dpo>(*this);
        task->is_training_ = false;
        return task;
    }

    /// It is a language model still, and the data of each later command says what to do with it.
    Settings record() const override { return {.losses = {&causal_lm_loss}, .targets = settings.targets}; }

    std::string table_of(const Predictions& predictions) const override {
        const Tensor& pairs = predictions.arrays.at("log_likelihoods");
        std::string table = "example,chosen,rejected\n";
        for (int64_t row = 0; row < pairs.shape().front(); ++row)
            table += fmt::format("{},{:.7g},{:.7g}\n", predictions.data.example_name(row),
                                 pairs.number(2 * row), pairs.number(2 * row + 1));
        return table;
    }

private:
    void open_reference() {
        const ModelSetup other = ModelSetup::of(ModelSource::open(options_.reference), {}, {});
        reference_ = Module{other.model, other.targets, std::string(reference_prefix)};
        check_same_tokens(*this, other, "reference");
        for (const OnnxValue& input : reference_->inputs()) {
            if (std::ranges::count(inputs_, input.name, &OnnxValue::name) > 0) continue;
            throw bad_input("the reference {} takes '{}', and {} does not; export both with the same inputs",
                            other.path.string(), input.name, path.string());
        }
    }

    std::string describe_reference() const {
        if (reference_) return "against " + reference_->model.path().string();
        if (!is_training_)
            return "with no reference; for the rewards, give the model as it was with --reference";
        return model.adapters().empty() ? "against the model as it was"
                                        : "against the model with its adapters off";
    }

    /// Without shapes, as in a training graph, each field is like the model's own input.
    Value field_for(Batch& batch, size_t side, const std::string& name, DType dtype) const {
        const InputShapes& shapes = batch.options().call.shapes;
        const std::string field = prefix_of(side) + name;
        const std::string& model_input = name == labels_name ? inputs_.front().name : name;
        return batch.field(field, {dtype, shapes.at(shapes.contains(field) ? field : model_input)});
    }

    /// Of the answers of those sides, one side after the other. Dropout is off, so that the model and its
    /// reference differ only by what is learnt.
    Value log_likelihoods(Batch& batch, const Module& called, std::initializer_list<size_t> together) const {
        const auto rows_of = [&](const std::string& name, DType dtype) {
            Values fields;
            for (const size_t side : together) fields.push_back(field_for(batch, side, name, dtype));
            return concat(fields, 0);
        };
        Arguments arguments;
        for (const OnnxValue& input : called.inputs())
            arguments[input.name] = rows_of(input.name, input.type->dtype);
        const Value logits = batch.call_frozen(called, arguments, batch.options().call.batching).front();
        const Value labels = rows_of(std::string(labels_name), DType::I64);
        if (logits.rank() != 3 || labels.rank() != 2 || provably_differ(logits.dim(1), labels.dim(1)) ||
            !is_float(logits.dtype())) {
            throw bad_input(
                "dpo needs a score for each token at each position, but '{}' is {}; choose another --target",
                called.outputs.front(), logits.type());
        }
        return -reduce_sum(negative_log_likelihoods(at_least_float32(logits), next_tokens(labels, {})), {1});
    }

    /// [pairs, 2]. Where the model takes both answers in one batch, their prompt is computed once.
    Value log_likelihoods(Batch& batch, const Module& called) const {
        const Value chosen = field_for(batch, 0, std::string(labels_name), DType::I64);
        const Value rejected = field_for(batch, 1, std::string(labels_name), DType::I64);
        if (called.inputs().front().type->shape.front().is_constant() || chosen.shape() != rejected.shape())
            return concat({log_likelihoods(batch, called, {0}), log_likelihoods(batch, called, {1})}, 1);
        return matrix_transpose(reshape(log_likelihoods(batch, called, {0, 1}), {2, chosen.dim(0)}));
    }

    static Value margins_of(Value pairs) {
        return squeeze(slice(pairs, 1, 0, 1) - slice(pairs, 1, 1, 1), {1});
    }

    Options options_;
    std::vector<OnnxValue> inputs_;
    std::optional<Module> reference_;
    bool is_training_ = true;
};

/// A language model, and pairs with nothing else to learn from.
bool claims_data(const ModelSetup& setup, const ColumnNames& columns) {
    if (!is_language_model(setup) && !setup.settings.has_loss(LabelKind::NextTokens)) return false;
    const Names names = columns();
    const auto has = [&](std::string_view name) { return std::ranges::count(names, name, folded) > 0; };
    constexpr std::array others{"text",       "messages", "conversations", "response",
                                "completion", "answer",   "output"};
    return std::ranges::all_of(sides, has) && std::ranges::none_of(others, has);
}

}  // namespace

extern const TaskKind dpo_task{
    .name = "dpo",
    .make = [](ModelSetup setup) -> TaskPtr { return std::make_shared<Dpo>(std::move(setup)); },
    .declare = declare_new<Options>,
    .claims_data = claims_data};

}  // namespace ortrain
