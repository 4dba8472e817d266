#include "base/csv.h"
#include "data/batches.h"
#include "data/encoders/answer_spans.h"
#include "data/questions.h"
#include "ops/ops.h"
#include "tasks/registry.h"
#include "tasks/supervised.h"
#include "text/unicode.h"

/// --task qa: the span of a context that answers a question, by a logit for each token as its start and
/// another as its end. The first token stands for no answer (Devlin et al., 2019).
namespace ortrain {
namespace {

constexpr const char* abstain_flag = "--allow-no-answer";
constexpr const char* answers_name = "answers";
constexpr double impossible = -1e30;

struct Options {
    std::optional<int64_t> overlap;
    int64_t max_answer_length = 30;
    bool may_abstain = false;

    void declare(OptionSet& options) {
        // clang-format off
        options.add("Questions", {
            single("--window-overlap", "N", "Tokens that windows on a long context share. Default: a quarter of --max-length",
                   overlap, positive_integer),
            single("--max-answer-length", "N", "The most tokens in an answer. Default: 30", max_answer_length, positive_integer),
            toggle(abstain_flag, "The model may find no answer. Default: if it was trained on such questions", may_abstain),
        });
        // clang-format on
    }
};

const Names& usual_outputs() {
    static const Names names{"start_logits", "end_logits"};
    return names;
}

bool has_usual_outputs(const ModelSetup& setup) {
    return std::ranges::all_of(usual_outputs(), [&](const std::string& name) {
        return std::ranges::count(setup.model.graph().outputs, name, &OnnxValue::name) > 0;
    });
}

/// The mean of the start's cross-entropy and the end's.
LossTerms span_loss(Batch& batch, const Values& logits) {
    std::array<LossTerms, 2> terms;
    for (size_t i = 0; i < terms.size(); ++i)
        terms[i] = cross_entropy_loss.terms(
            {logits[i], batch.field(answer_fields[i], {DType::I64, {logits[i].dim(0)}}), 1});
    return {.sum = (terms[0].sum + terms[1].sum) / 2, .count = terms[0].count};
}

/// Each window's best answer, in the columns that Questions takes.
Value best_answers(Batch& batch, Value starts, Value ends, const Options& options) {
    const Dim& tokens = starts.dim(1);
    const Value in_context = batch.offers(in_context_field)
                                 ? batch.field(in_context_field, {DType::I32, starts.shape()}) > 0
                                 : full(batch.graph(), {DType::Bool, starts.shape()}, 1);
    const Value length =
        positions(batch.graph(), {tokens, tokens}, 1) - positions(batch.graph(), {tokens, tokens}, 0) + 1;
    const Value pairs = unsqueeze(where(in_context, starts, impossible), {2}) +
                        unsqueeze(where(in_context, ends, impossible), {1});
    const Value scores = where((length > 0) & (length <= options.max_answer_length), pairs, impossible);

    const Value by_start = squeeze(reduce_max(scores, {2}), {2});
    const Value first = top_k_indices(by_start, 1, 1, true);
    const Value last = gather_elements(squeeze(top_k_indices(scores, 2, 1, true), {2}), first, 1);
    const Value none = slice(starts, 1, 0, 1) + slice(ends, 1, 0, 1);

    Values columns(Questions::Columns);
    columns[Questions::First] = first;
    columns[Questions::Last] = last;
    columns[Questions::Score] = reduce_max(by_start, {1});
    columns[Questions::ScoreOfNone] =
        options.may_abstain ? none : full(batch.graph(), none.type(), impossible);
    columns[Questions::LogTotal] = log_sum_exp(starts, {1}) + log_sum_exp(ends, {1});
    for (Value& column : columns) column = cast(column, DType::F32);
    return concat(columns, 1);
}

class QuestionAnswering final : public Task {
public:
    explicit QuestionAnswering(ModelSetup setup)
        : Task(std::move(setup)), options_(options_in<Options>(settings)) {
        if (settings.names_a_loss() || settings.new_head || !settings.loss_weights.empty() ||
            settings.classes.ignored)
            throw bad_input(
                "--task qa has its own head and loss; leave out --new-head and the flags of a loss");
        refuse_loss_flags(settings, "--task qa");
        if (settings.targets.empty() && has_usual_outputs(*this)) targets = usual_outputs();
        if (targets.size() != 2) {
            throw bad_input(
                "qa needs {} to give 'start_logits' and 'end_logits'; export it for question answering, or "
                "name the two with --target",
                path.string());
        }
        settings.task = "qa";
    }

    void add_needs(DataNeeds& needs) const override {
        needs.labels = DataNeeds::Labels::Numbers;
        needs.encode = [overlap = options_.overlap](const Records& records, Reading& reading) {
            encode_answer_spans(records, overlap, reading);
        };
    }

    /// With the others, since `predict` binds nothing else.
    std::vector<FieldSpec> input_fields(std::vector<FieldSpec> inputs,
                                        const std::set<std::string>& offered) const override {
        if (offered.contains(in_context_field))
            inputs.push_back({in_context_field, DType::I32, {FieldSpec::any}});
        return inputs;
    }

    Settled settled(const Trial& trial) const override {
        const auto* questions = trial.labelled ? trial.labelled->originals<Questions>() : nullptr;
        if (!questions || !questions->teach_to_abstain || options_.may_abstain) return {};
        ModelSetup setup = *this;
        setup.settings.task_options[abstain_flag] = {"true"};
        return {std::make_shared<QuestionAnswering>(std::move(setup))};
    }

    Objective objective(Batch& batch) const override {
        const Values logits = logits_for(batch);
        Head head{.target = answers_name, .output = stack(logits, 2), .is_in_nats = true};
        head.prediction = head.output;
        if (batch.options().call.inference && batch.options().call.purpose == Purpose::Running)
            head.prediction = best_answers(batch, logits[0], logits[1], options_);
        if (!batch.options().has_loss) return {{}, {head}};
        if (head.prediction != head.output && batch.offers(in_context_field))
            head.offers["best_answers"] = head.prediction;
        head.terms = span_loss(batch, logits);
        head.description = fmt::format("the mean cross-entropy of '{}' and '{}'", targets[0], targets[1]);
        return {{head}, {head}};
    }

    std::string_view name() const override { return "qa"; }

    Settings record() const override {
        Settings loss{.task = settings.task, .task_options = settings.task_options};
        loss.targets = settings.targets;
        return loss;
    }

    std::string table_of(const Predictions& predictions) const override {
        const auto* asked = predictions.data.originals<Questions>();
        if (!asked) return Task::table_of(predictions);
        std::string table = format_csv_row({"example", "answer", "start", "end", "probability"});
        for (const auto& [number, answer, probability] : asked->answers_from(
                 predictions.arrays.at(answers_name), all_rows(predictions.data.examples()))) {
            const Questions::Question& question = asked->questions[number];
            Names row{spreadsheet_text(question.name), spreadsheet_text(std::string(answer)), "", "",
                      fmt::format("{:.6g}", probability)};
            if (!answer.empty()) {
                const std::string_view context = asked->contexts[question.context].text;
                const size_t start =
                    text::count_characters(context.substr(0, answer.data() - context.data()));
                row[2] = std::to_string(start);
                row[3] = std::to_string(start + text::count_characters(answer));
            }
            table += format_csv_row(row);
        }
        return table;
    }

private:
    /// Padding takes no share of the probability, so that an example's loss does not depend on its batch.
    Values logits_for(Batch& batch) const {
        Values logits = batch.call(module());
        const Value mask = batch.find(mask_name);
        for (size_t i = 0; i < logits.size(); ++i) {
            Value& each = logits[i];
            if (each.rank() == 3 && each.dim(2) == 1) each = squeeze(each, {2});
            if (each.rank() != 2 || !is_float(each.dtype()) || each.shape() != logits.front().shape() ||
                (mask && mask.shape() != each.shape()))
                throw bad_input("qa needs a logit for each token, but '{}' is {}; choose another --target",
                                targets[i], each.type());
            each = at_least_float32(each);
            if (mask) each = where(cast(mask, DType::Bool), each, impossible);
        }
        return logits;
    }

    Options options_;
};

bool claims(const ModelSetup& setup) {
    const Settings& settings = setup.settings;
    return !setup.source.folder.empty() && !settings.names_a_loss() && !settings.new_head &&
           settings.targets.empty() && has_usual_outputs(setup);
}

}  // namespace

extern const TaskKind qa_task{
    "qa", claims,
    [](ModelSetup setup) -> TaskPtr { return std::make_shared<QuestionAnswering>(std::move(setup)); },
    declare_new<Options>};

}  // namespace ortrain
