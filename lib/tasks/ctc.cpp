#include "losses/ctc.h"

#include <nlohmann/json.hpp>

#include "base/csv.h"
#include "data/encoders/alphabet.h"
#include "data/encoders/transcripts.h"
#include "model/provenance.h"
#include "model/signature.h"
#include "ops/ops.h"
#include "tasks/next_tokens.h"
#include "tasks/registry.h"
#include "tasks/supervised.h"
#include "transform/probabilities.h"

/// --task ctc: the text in a sound or an image, from a class for each of its frames. Nobody has to say where
/// each symbol lies.
namespace ortrain {
namespace {

constexpr const char* alphabet_flag = "--alphabet";
constexpr const char* labels_field = "labels";
constexpr const char* frames_field = "frames";  ///< that each example has, before its padding

struct Options {
    std::filesystem::path alphabet;

    void declare(OptionSet& options) {
        // clang-format off
        options.add("Transcripts", {
            single(alphabet_flag, "FILE", "For ctc: a symbol on each line, after the blank at 0. Default: the model's vocab.json",
                   alphabet, any_text),
        });
        // clang-format on
    }
};

// The model.

/// From the flag, then the record, then the model's files. Arrays need none.
std::optional<Alphabet> alphabet_of(const ModelSetup& setup) {
    const std::filesystem::path file = options_in<Options>(setup.settings).alphabet;
    if (file.empty()) {
        const Names trained = Preprocessing::parse(stored_preprocessing(setup)).alphabet;
        return trained.empty() ? Alphabet::published(ModelFiles(setup.path)) : Alphabet(trained);
    }
    // PaddleOCR's files leave out the space, which is their models' last class.
    Names symbols = Alphabet::read(file).symbols();
    if (std::ranges::count(symbols, " ") == 0 && Signature::of(setup).classes == std::ssize(symbols) + 1)
        symbols.emplace_back(" ");
    return Alphabet(std::move(symbols));
}

/// Recurrent models may give their frames first. Where those are as many as the examples, another batch
/// tells.
bool has_frames_first(Value logits, const Dim& examples, const Task& task, CallOptions call) {
    if (logits.dim(1) != examples) return false;
    if (logits.dim(0) != examples) return true;
    if (!examples.is_constant() || examples == 1) return false;
    for (auto& [name, shape] : call.shapes) shape.front() = examples + 1;
    try {
        Graph graph;
        return task.module().call(graph, call).outputs.front().value.dim(0) == examples;
    } catch (const Error&) {
        return false;  // it fixes its batch
    }
}

/// As [examples, frames, classes].
Value logits_of(Head& head, const Dim& examples, const Task& task, const CallOptions& call) {
    if (head.output.rank() != 3 || !is_float(head.output.dtype()) || head.target == "last_hidden_state") {
        throw bad_input(
            "ctc needs a score for each frame and symbol, but '{}' is {}; export the model with its head, or "
            "choose another --target",
            head.target, head.output.type());
    }
    head.class_axis = class_axis_of(head, task.settings);
    const Value logits =
        move_axis(at_least_float32(softmax_logits(head.output, head.class_axis)), head.class_axis, 2);
    return has_frames_first(logits, examples, task, call) ? swap_axes(logits, 0, 1) : logits;
}

/// With that size for every symbol.
Dim at_size(const Dim& formula, int64_t size) {  // NOLINT(misc-no-recursion)
    using enum Dim::Form;
    if (formula.form() == Constant) return formula;
    if (formula.form() == Symbol) return size;
    const std::vector<Dim> operands = formula.operands();
    const Dim a = at_size(operands[0], size);
    const Dim b = at_size(operands[1], size);
    switch (formula.form()) {
        case Sum: return a + b;
        case Product: return a * b;
        case FloorDiv: return floor_div(a, b);
        default: return formula.form() == Min ? min(a, b) : max(a, b);
    }
}

/// How many frames the model makes of a sound, as a formula of its length.
Dim frames_formula(const Task& task, std::span<const FieldSpec> inputs) {
    CallOptions call{.inference = true};
    const Dim declared = task.needed_inputs().front().type->shape.front();
    const Dim examples = declared.is_constant() ? declared : 2;
    for (const FieldSpec& input : inputs) {
        Shape& shape = call.shapes[input.name] = {examples};
        for (const int64_t extent : input.shape)
            shape.push_back(extent == FieldSpec::any ? Dim::symbol("samples") : extent);
    }
    Graph graph;
    Head head{.target = task.targets.front()};
    try {
        head.output = task.module().call(graph, call).outputs.front().value;
    } catch (const Error& error) {
        throw unsupported(
            "the model's frames cannot be told from the length of a sound ({}); pad all sounds alike with "
            "--max-seconds",
            error.what());
    }
    return logits_of(head, examples, task, call).dim(1);
}

// The data.

void encode_labels(const Records& records, const Alphabet& alphabet, Reading& reading) {
    std::vector<std::vector<int64_t>> rows;
    size_t longest = 1;
    scan_transcripts(records, reading, [&](const Records::Row& /*row*/, std::string_view text) {
        longest = std::max(
            longest, rows.emplace_back(alphabet.encode(text, reading.settled.sound.has_value())).size());
    });
    const Tensor labels(DType::I32, {std::ssize(rows), static_cast<int64_t>(longest)});
    std::ranges::fill(labels.elements<int32_t>(), ignored_label);
    for (size_t row = 0; row < rows.size(); ++row)
        std::ranges::copy(rows[row], labels.elements<int32_t>().subspan(row * longest).begin());
    reading.contents.arrays[labels_field] = labels;
}

void encode_frames(const Task& task, Reading& reading) {
    const Dim formula = frames_formula(task, reading.inputs());
    std::vector<int64_t> frames;
    for (const int32_t length : reading.contents.lengths.front())
        frames.push_back(at_size(formula, length).constant());
    reading.contents.arrays[frames_field] = Tensor::of({std::ssize(frames)}, frames);
}

/// Empty where there is no such field.
std::vector<int64_t> row_of(std::span<const Field> fields, std::string_view name, int64_t row) {
    const auto field = std::ranges::find(fields, name, &Field::name);
    if (field == fields.end()) return {};
    std::vector<int64_t> numbers(element_count(field->shape()));
    field->gather({{&row, 1}}, std::as_writable_bytes(std::span(numbers)));
    return numbers;
}

/// Padding comes last. A blank before a symbol is most likely a class of a model whose blank is another.
void check_padding(const Trial& trial, int64_t blank) {
    const Dataset& data = *trial.labelled;
    const auto is_symbol = [&](int64_t label) { return label >= 0 && label != blank; };
    for (int64_t row = 0; row < data.examples(); ++row) {
        if (std::ranges::is_partitioned(row_of(trial.fields, labels_field, row), is_symbol)) continue;
        throw bad_input(
            "{}: {}: the labels have a symbol after -100 or after the blank, which is class {}; "
            "give only the symbols' classes, and pad them at the end",
            data.source(), data.place_of(row), blank);
    }
}

/// No alignment would spell a longer transcript, so its loss would be infinite.
void check_frames(const Trial& trial, int64_t most_frames, int64_t blank) {
    const Dataset& data = *trial.labelled;
    for (int64_t row = 0; row < data.examples(); ++row) {
        const std::vector<int64_t> own = row_of(trial.fields, frames_field, row);
        const int64_t frames = own.empty() ? most_frames : std::clamp<int64_t>(own.front(), 0, most_frames);
        const int64_t needed = frames_needed(row_of(trial.fields, labels_field, row), blank);
        if (needed <= frames) continue;
        throw bad_input(
            "{}: {}: the transcript needs {}, but the model makes only {} of this example; check that the "
            "two belong together, or drop the row",
            data.source(), data.place_of(row), counted(needed, "frame"), frames);
    }
}

// The task.

class Ctc final : public Task {
public:
    explicit Ctc(ModelSetup setup) : Task(std::move(setup)), alphabet_(alphabet_of(*this)) {
        if (settings.names_a_loss() || targets.size() > 1)
            throw bad_input("--task ctc has its own loss, of one output; leave out --loss and --loss-output");
        refuse_loss_flags(settings, "ctc");
        settings.task = "ctc";
    }

    void add_needs(DataNeeds& needs) const override {
        needs.labels = DataNeeds::Labels::Numbers;
        needs.transcribes = true;
        needs.encode = [task = *this](const Records& records, Reading& reading) {
            task.encode(records, reading);
        };
    }

    /// Batches whose labels differ in length take different programs, so the labels count as inputs.
    std::vector<FieldSpec> input_fields(std::vector<FieldSpec> inputs,
                                        const std::set<std::string>& offered) const override {
        constexpr int64_t synthetic_length = 2;
        const bool is_own_input = std::ranges::count(inputs, frames_field, &FieldSpec::name) > 0;
        if (offered.empty() || offered.contains(labels_field))
            inputs.push_back(
                {labels_field, DType::I64, {offered.empty() ? synthetic_length : FieldSpec::any}});
        if (offered.contains(frames_field) && !is_own_input) inputs.push_back({frames_field, DType::I64, {}});
        return inputs;
    }

    Settled settled(const Trial& trial) const override {
        const Head& answer = trial.objective.answers.front();
        const auto task = std::make_shared<Ctc>(*this);
        task->most_frames_ = answer.offers.at("best_path").dim(1).constant();
        if (!trial.labelled) return {task};
        std::ranges::find(trial.fields, labels_field, &Field::name)
            ->check_range(answer.output.dim(answer.class_axis).constant(), "classes", ignored_label);
        check_padding(trial, blank());
        check_frames(trial, task->most_frames_, blank());
        return {task};
    }

    Objective objective(Batch& batch) const override {
        Head head{.target = targets.front(), .output = batch.call(module()).front(), .is_in_nats = true};
        const Value logits =
            logits_of(head, batch.forward().inputs.front().dim(0), *this, batch.options().call);
        check_classes(head);
        const Value is_heard = heard_frames(batch, {logits.dim(0), logits.dim(1)});
        add_best_path(head, logits, is_heard);
        if (!batch.options().has_loss) return {{}, {head}};
        head.labels = batch.field(labels_field, {DType::I64, labels_shape(batch, logits.dim(0))});
        head.terms = ctc_terms({logits, head.labels, is_heard, blank()});
        head.description =
            fmt::format("CTC of '{}' ({} classes, with the blank at {}) against each transcript", head.target,
                        logits.dim(2), blank());
        return {{head}, {head}};
    }

    std::string_view name() const override { return "ctc"; }

    Settings record() const override {
        Settings loss{.task = settings.task};
        if (settings.new_head) return loss;
        loss.targets = settings.targets;
        loss.class_axis = settings.class_axis;
        return loss;
    }

    /// wav2vec2's tokenizer follows a new alphabet.
    ConfigChanges config_changes(const Head& /*answer*/, const Names& /*output_names*/) const override {
        const ModelFiles files(path);
        nlohmann::json vocabulary = files.json("vocab.json");
        if (vocabulary.empty() || !settings.task_options.contains(alphabet_flag)) return {};
        for (nlohmann::json& number : vocabulary) number = nullptr;
        const Names& symbols = alphabet_->symbols();
        for (size_t at = 0; at < symbols.size(); ++at)
            vocabulary[symbols[at].empty() ? "<pad>" : symbols[at] == " " ? "|" : symbols[at]] = at;
        return {{"vocab.json", vocabulary.dump()},
                {"tokenizer_config.json",
                 R"({"pad_token": "<pad>", "word_delimiter_token": "|", "added_tokens_decoder": null})"},
                {"config.json", fmt::format(R"({{"vocab_size": {}, "pad_token_id": 0}})", symbols.size())}};
    }

    std::string table_of(const Predictions& predictions) const override {
        if (!alphabet_)
            throw bad_input("nothing names the model's symbols; add --alphabet FILE, or -o FILE.npz");
        const Tensor& paths = predictions.arrays.at(targets.front());
        const int64_t frames = paths.shape().back();
        std::string table = format_csv_row({"example", "text"});
        for (int64_t example = 0; example < predictions.data.examples(); ++example) {
            std::vector<int64_t> classes(frames);
            for (int64_t at = 0; at < frames; ++at)
                classes[at] = std::llround(paths.number(example * frames + at));
            table += format_csv_row({spreadsheet_text(predictions.data.example_name(example)),
                                     spreadsheet_text(alphabet_->decode_path(std::move(classes)))});
        }
        return table;
    }

private:
    int64_t blank() const { return alphabet_ ? alphabet_->blank() : 0; }

    void encode(const Records& records, Reading& reading) const {
        if (!alphabet_)
            throw bad_input(
                "nothing names the model's symbols; add --alphabet FILE, with one on each line for the "
                "classes from 1");
        reading.settled.alphabet = alphabet_->symbols();
        reading.contents.originals = *alphabet_;
        if (reading.wants_labels()) encode_labels(records, *alphabet_, reading);
        if (!reading.contents.lengths.empty()) encode_frames(*this, reading);
    }

    /// A vocabulary may end in marks that the model never gives.
    void check_classes(const Head& head) const {
        if (!alphabet_) return;
        const Dim classes = head.output.dim(head.class_axis);
        if (!classes.is_constant() || alphabet_->suits(classes.constant())) return;
        throw bad_input(
            "the alphabet has {0} classes with its blank, but '{1}' has {2} on axis {3}; use the model's own "
            "alphabet, set --class-axis, or add --new-head {0}",
            alphabet_->symbols().size(), head.target, classes, head.class_axis);
    }

    static Value heard_frames(Batch& batch, const Shape& shape) {
        const InputShapes& shapes = batch.options().call.shapes;
        if (!shapes.contains(frames_field) || batch.find(frames_field))
            return full(batch.graph(), {DType::Bool, shape}, 1);
        return positions(batch.graph(), shape, 1) <
               unsqueeze(batch.field(frames_field, {DType::I64, {shape[0]}}), {1});
    }

    static Shape labels_shape(const Batch& batch, const Dim& examples) {
        const CallOptions& call = batch.options().call;
        if (call.shapes.contains(labels_field)) return call.shapes.at(labels_field);
        if (call.purpose != Purpose::Running) return {examples, Dim::symbol("transcript_length")};
        throw bad_input(
            "ctc takes an array 'labels', with each example's classes and then -100; save one under that "
            "name");
    }

    /// Predictions are of one length in all batches, and a NaN shows in them.
    void add_best_path(Head& head, Value logits, Value is_heard) const {
        const auto filler = static_cast<double>(blank());
        const Value path = where(is_heard, squeeze(top_k_indices(logits, 2, 1, true), {2}), filler);
        const Value first = squeeze(slice(logits, 2, 0, 1), {2});
        const Dim& frames = logits.dim(1);
        head.offers["best_path"] = path;
        head.prediction = pad_axis(where(is_nan(first), first, cast(path, first.dtype())), 1, 0,
                                   max(frames, most_frames_) - frames, filler);
    }

    std::optional<Alphabet> alphabet_;
    int64_t most_frames_ = 0;
};

bool claims(const ModelSetup& setup) {
    if (setup.settings.names_a_loss()) return false;
    return setup.settings.task_options.contains(alphabet_flag) ||
           (!setup.source.folder.empty() && is_architecture(setup, "ForCTC"));
}

}  // namespace

extern const TaskKind ctc_task{
    "ctc", claims, [](ModelSetup setup) -> TaskPtr { return std::make_shared<Ctc>(std::move(setup)); },
    declare_new<Options>};

}  // namespace ortrain
