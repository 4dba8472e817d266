#include "base/csv.h"
#include "data/encoders/tagged_words.h"
#include "metrics/entities.h"
#include "model/signature.h"
#include "ops/ops.h"
#include "tasks/next_tokens.h"
#include "tasks/registry.h"
#include "tasks/supervised.h"

/// --task tag: a class for each word, such as its part of speech or its place in a named entity. It is read
/// at the word's first token (Devlin et al., 2019).
namespace ortrain {
namespace {

constexpr int class_axis = 2;

/// From [N, tokens, ...] to [N, words, ...]. Arrays that do not say where words start stay as they are.
Value by_word(Batch& batch, Value x, double filler) {
    const InputShapes& shapes = batch.options().call.shapes;
    if (!shapes.contains(word_starts_field)) return x;
    const Value starts = batch.field(word_starts_field, {DType::I64, shapes.at(word_starts_field)});
    Shape shape = x.shape();
    shape[1] = starts.dim(1);
    const Value places = expand(unsqueeze(starts, axis_range(2, x.rank())), shape);
    return where(places >= 0, gather_elements(x, max(places, 0), 1), filler);
}

class Tag final : public Task {
public:
    explicit Tag(ModelSetup setup) : Task(std::move(setup)) {
        if (!settings.loss_output.empty() || targets.size() > 1 ||
            std::ranges::count(settings.losses, &cross_entropy_loss) < std::ssize(settings.losses))
            throw bad_input(
                "--task tag takes the cross-entropy of one output; leave out --loss and --loss-output");
        if (targets.front() == "last_hidden_state" || targets.front() == "token_embeddings")
            throw bad_input(
                "{} ends in no head that gives tags; export it for token classification, or add --pool none "
                "--new-head N for N tags",
                path.string());
        settings.task = "tag";
    }

    void add_needs(DataNeeds& needs) const override {
        needs.labels = DataNeeds::Labels::Classes;
        needs.classes = Signature::of(*this).classes;
        needs.takes_words = true;
        needs.encode = encode_tagged_words;
    }

    std::vector<FieldSpec> input_fields(std::vector<FieldSpec> inputs,
                                        const std::set<std::string>& offered) const override {
        if (offered.contains(word_starts_field))
            inputs.push_back({word_starts_field, DType::I64, {FieldSpec::any}});
        return inputs;
    }

    Settled settled(const Trial& trial) const override {
        if (!trial.labelled) return {};
        const Names& tags = trial.labelled->class_names();
        // A model that declares no shapes tells only now.
        if (const Dim count = trial.objective.answers.front().output.dim(class_axis);
            !tags.empty() && count != std::ssize(tags))
            throw bad_input("{} has {} tags, but the model has {}; add --new-head {}",
                            trial.labelled->source(), tags.size(), count, tags.size());
        if (has_entities_ || !are_entity_tags(tags)) return {};
        const auto task = std::make_shared<Tag>(*this);
        task->has_entities_ = true;
        return {task};
    }

    Objective objective(Batch& batch) const override {
        Head head{
            .target = targets.front(), .class_axis = class_axis, .output = batch.call(module()).front()};
        check_output(head);
        head.use(cross_entropy_loss);
        if (!batch.options().has_loss) {
            head.prediction = by_word(batch, head.prediction, 0);
            return {{}, {head}};
        }
        if (!settings.loss_weights.empty()) head.weight = settings.loss_weights.front();
        head.ignored = settings.classes.ignored.value_or(ignored_label);
        head.labels = batch.field(std::string(labels_name), head.labels_type());
        head.terms =
            head.loss->terms({at_least_float32(head.prediction), head.labels, class_axis, settings.classes});
        head.description = fmt::format("cross-entropy of '{}' ({} tags) at each word's first token",
                                       head.target, head.output.dim(class_axis));
        if (has_entities_ && batch.options().call.inference) offer_tags(batch, head);
        return {{head}, {head}};
    }

    std::string_view name() const override { return "tag"; }

    Settings record() const override {
        Settings loss{.task = settings.task};
        loss.classes.ignored = settings.classes.ignored;
        if (!settings.new_head) loss.targets = settings.targets;
        return loss;
    }

    ConfigChanges config_changes(const Head& answer, const Names& output_names) const override {
        if (output_names.empty() && !settings.new_head) return {};
        return class_changes(answer.output.dim(class_axis).constant(), output_names, "");
    }

    std::string table_of(const Predictions& predictions) const override {
        const Dataset& data = predictions.data;
        const auto* words = data.originals<WordsByExample>();
        if (!words) return Task::table_of(predictions);
        const Tensor& all = predictions.arrays.at(targets.front());
        const Tensor& starts = data.arrays().at(word_starts_field);
        const Names& tags = data.class_names();
        std::string table = format_csv_row({"example", "word", "tag", "probability"});
        for (int64_t example = 0; example < data.examples(); ++example) {
            int64_t at = example * all.shape()[1];
            for (const std::string& word : (*words)[example]) {
                Names row{data.example_name(example), spreadsheet_text(word), "", ""};
                if (starts.number(at) >= 0) choose_tag(all, at, tags, row);
                table += format_csv_row(row);
                ++at;
            }
        }
        return table;
    }

private:
    static void check_output(const Head& head) {
        const Value output = head.output;
        if (output.rank() == 3 && is_float(output.dtype()) && output.dim(class_axis) != 1) return;
        throw bad_input(
            "tag needs a score for each token and tag, but '{}' is {}; export the model for token "
            "classification, or choose another --target",
            head.target, output.type());
    }

    static void offer_tags(Batch& batch, Head& head) {
        const Value is_word = (head.labels >= 0) & logical_not(equal(head.labels, head.ignored));
        const Value best = squeeze(top_k_indices(head.prediction, class_axis, 1, true), {class_axis});
        head.offers = {{"chosen_tags", by_word(batch, where(is_word, best, 0), 0)},
                       {"actual_tags", by_word(batch, where(is_word, head.labels, -1), -1)}};
    }

    static void choose_tag(const Tensor& probabilities, int64_t word, const Names& tags, Names& row) {
        const int64_t count = probabilities.shape().back();
        int64_t best = 0;
        for (int64_t tag = 1; tag < count; ++tag) {
            if (probabilities.number(word * count + tag) > probabilities.number(word * count + best))
                best = tag;
        }
        row[2] = best < std::ssize(tags) ? spreadsheet_text(tags[best]) : std::to_string(best);
        row[3] = fmt::format("{:.6g}", probabilities.number(word * count + best));
    }

    bool has_entities_ = false;
};

bool claims(const ModelSetup& setup) {
    if (setup.source.folder.empty() || setup.settings.names_a_loss()) return false;
    if (setup.settings.pool) return setup.settings.pool == PoolMode::None;
    return is_architecture(setup, "ForTokenClassification");
}

}  // namespace

extern const TaskKind tag_task{
    "tag", claims, [](ModelSetup setup) -> TaskPtr { return std::make_shared<Tag>(std::move(setup)); }};

}  // namespace ortrain
