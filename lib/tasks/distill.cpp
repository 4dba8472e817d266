#include "data/bind.h"
#include "model/fixed_batch.h"
#include "model/provenance.h"
#include "model/signature.h"
#include "ops/ops.h"
#include "tasks/registry.h"

/// --teacher: distillation from a second, frozen model (Hinton, Vinyals and Dean, 2015).
namespace ortrain {
namespace {

struct Options {
    std::filesystem::path teacher;
    double temperature = 1;
    double weight = 0.5;

    void declare(OptionSet& options) {
        // clang-format off
        options.add("Distillation", {
            single("--teacher", "MODEL", "Learn to answer as this model does. The data needs no labels", teacher, any_text),
            single("--temperature", "T", "Softens both models' probabilities. Default: 1",
                   temperature, positive_number, Match::ResumeWarns),
            single("--teacher-weight", "F", "The teacher's share of the loss, where there are labels too. Default: 0.5",
                   weight, fraction, Match::ResumeWarns),
        });
        // clang-format on
    }
};

/// KL(teacher || student) of each row of logits.
Value divergence(Value student, Value teacher, int axis) {
    const Value wanted = log_softmax(teacher, axis);
    const Value share = exp(wanted);
    return squeeze(reduce_sum(where(share > 0, share * (wanted - log_softmax(student, axis)), 0), {axis}),
                   {axis});
}

/// The same of each logit that stands for itself.
Value binary_divergence(Value student, Value teacher) {
    return softplus(student) - softplus(teacher) - sigmoid(teacher) * (student - teacher);
}

/// The positions that count, where some are padding or a prompt. Otherwise no value.
Value scored_positions(const Batch& batch, const Head& student, const Shape& shape) {
    if (student.offers.contains("next_tokens")) return student.offers.at("next_tokens") >= 0;
    const Value mask = batch.find(mask_name);
    return mask && shape.size() > 1 && mask.shape() == shape ? cast(mask, DType::Bool) : Value();
}

/// The teacher's own input for each of the student's: of the same name, or the only one that each has.
std::string field_for(const OnnxValue& input, size_t teacher_inputs,
                      const std::vector<OnnxValue>& student_inputs) {
    return teacher_inputs == 1 && student_inputs.size() == 1 ? student_inputs.front().name : input.name;
}

class Distill final : public Task {
public:
    Distill(TaskPtr student, TaskPtr teacher, const Settings& given)
        : Task(*student),
          student_(std::move(student)),
          teacher_(std::move(teacher)),
          options_(options_in<Options>(given)) {
        settings.task_options = given.task_options;
        module_ = {teacher_->model, {teacher_->targets.front()}, "teacher/"};
        for (const OnnxValue& input : inputs_ = module_.inputs())
            fields_.push_back(field_for(input, inputs_.size(), needed_inputs()));
        if (student_->without_training() || name() == "restore" || name() == "detect")
            throw bad_input("--teacher does not go with --task {}; leave one out", student_->name());
        if (student_->spans_batch() || !settings.loss_output.empty() || has_no_loss() || targets.size() > 1)
            throw bad_input(
                "--teacher is for one output that classifies or regresses, not for {}; leave one out",
                student_->spans_batch() ? fmt::format("--task {}", name())
                                        : "several targets, --loss-output or --loss none");
    }

    void add_needs(DataNeeds& needs) const override {
        student_->add_needs(needs);
        needs.labels_are_optional = needs.labels != DataNeeds::Labels::NextTokens;
        needs.inputs = input_fields(std::move(needs.inputs), {});
    }

    /// The teacher may take more than the student, as BERT takes token types and DistilBERT does not.
    std::vector<FieldSpec> input_fields(std::vector<FieldSpec> inputs,
                                        const std::set<std::string>& /*offered*/) const override {
        for (size_t i = 0; i < inputs_.size(); ++i) {
            const Shape& declared = inputs_[i].type->shape;
            const auto known = std::ranges::find(inputs, fields_[i], &FieldSpec::name);
            if (known != inputs.end()) check_fits(i, *known);
            const Extents usual = inputs.front().shape;
            FieldSpec& field = known != inputs.end()
                                   ? *known
                                   : inputs.emplace_back(fields_[i], inputs_[i].type->dtype, usual);
            field.shape.resize(std::max<size_t>(declared.size(), 1) - 1, FieldSpec::any);
            for (size_t axis = 1; axis < declared.size(); ++axis) {
                if (declared[axis].is_constant()) field.shape[axis - 1] = declared[axis].constant();
            }
        }
        return inputs;
    }

    Settled settled(const Trial& trial) const override {
        const auto [student, differs] = student_->settled(trial);
        if (!student) return {};
        if (takes_one_example()) check_can_be_freed(trial.inputs);
        return {std::make_shared<Distill>(student, teacher_, settings), differs};
    }

    Objective objective(Batch& batch) const override {
        Objective objective = student_->objective(batch);
        if (!batch.options().has_loss) return objective;
        Head& student = objective.answers.front();
        Head taught = imitation(batch, student, ask_teacher(batch, student));
        if (has_labels(batch, student)) {
            taught.weight = options_.weight;
            objective.heads.front().weight *= 1 - options_.weight;
            taught.description += fmt::format("; its share is {}", options_.weight);
        } else {
            batch.drop(std::exchange(student.labels, {}));
            student.terms = {};
            student.offers.clear();
        }
        if (taught.weight == 1) objective.heads.clear();
        objective.heads.push_back(std::move(taught));
        return objective;
    }

    std::string_view name() const override { return student_->name(); }
    std::vector<Module> frozen_modules() const override { return {module_}; }

    /// The student can learn to take what the teacher does, but the teacher can learn nothing.
    TaskPtr data_authority() const override { return teacher_; }

    Settings record() const override { return student_->record(); }
    ConfigChanges config_changes(const Head& answer, const Names& output_names) const override {
        return student_->config_changes(answer, output_names);
    }

private:
    std::string file() const { return teacher_->path.string(); }

    bool has_labels(const Batch& batch, const Head& student) const {
        const std::set<std::string>& offered = batch.options().offered;
        const auto are_labels = [&](const std::string& name) {
            return may_be_labels(name, {}) && (name == label_of(student.labels) || !batch.find(name));
        };
        if (student.takes(LabelKind::NextTokens)) return true;
        return batch.options().call.purpose == Purpose::Exporting || offered.empty()
                   ? options_.weight < 1
                   : std::ranges::any_of(offered, are_labels);
    }

    void check_fits(size_t input, const FieldSpec& field) const {
        const Shape& declared = inputs_[input].type->shape;
        const auto fits = [&](const Dim& dim, int64_t extent) {
            return extent == FieldSpec::any || !provably_differ(dim, extent);
        };
        if (!declared.empty() && std::ranges::equal(std::span(declared).subspan(1), field.shape, fits) &&
            is_float(field.dtype) == is_float(inputs_[input].type->dtype))
            return;
        throw bad_input(
            "the teacher {} takes '{}' as {}, but each of the student's examples is {}{}; export both for "
            "the same input",
            file(), inputs_[input].name, *inputs_[input].type, field.dtype, format_wanted(field.shape));
    }

    bool takes_one_example() const { return !inputs_.empty() && inputs_.front().type->shape.front() == 1; }

    void check_can_be_freed(std::span<const FieldSpec> fields) const {
        std::vector<FieldSpec> examples;
        for (size_t i = 0; i < inputs_.size(); ++i)
            examples.push_back({inputs_[i].name, inputs_[i].type->dtype,
                                std::ranges::find(fields, fields_[i], &FieldSpec::name)->shape});
        if (const std::optional<std::string> fault = why_not_freed(module_, examples))
            throw unsupported("the teacher {} fixes its batch at 1, and {}; export it with a dynamic batch",
                              file(), *fault);
    }

    /// What the student's loss would read of the teacher.
    Value ask_teacher(Batch& batch, const Head& student) const {
        const InputShapes& shapes = batch.options().call.shapes;
        Arguments arguments;
        Batching batching = Batching::AsDeclared;
        for (size_t i = 0; i < inputs_.size(); ++i) {
            const Type& declared = *inputs_[i].type;
            const Value field = batch.field(
                fields_[i],
                {declared.dtype, shapes.contains(fields_[i]) ? shapes.at(fields_[i]) : declared.shape});
            arguments[inputs_[i].name] = field;
            const bool is_widened = takes_one_example() && field.dim(0).is_constant() && field.dim(0) != 1;
            if (is_widened) batching = Batching::Freed;
            if (is_widened || !declared.shape.front().is_constant() || declared.shape.front() == field.dim(0))
                continue;
            throw bad_input(
                "the teacher {} takes '{}' as {}, but the student's batch is {}; export it with a dynamic "
                "batch",
                file(), inputs_[i].name, declared, field.type());
        }
        Head teacher{.class_axis = student.class_axis};
        try {
            teacher.output = batch.call_frozen(module_, arguments, batching).front();
        } catch (const Error& error) {
            throw error.within("the teacher " + file());
        }
        if (!may_be_equal(teacher.output.shape(), student.output.shape()) ||
            !is_float(teacher.output.dtype())) {
            throw bad_input(
                "the teacher {} gives '{}' as {}, but the student's '{}' is {}; give both the same outputs, "
                "as --new-head does",
                file(), module_.outputs.front(), teacher.output.type(), student.target,
                student.output.type());
        }
        teacher.use(*student.loss);
        return stop_gradient(teacher.prediction);
    }

    /// T squared keeps the size of the gradient as T changes. A regression has no probabilities to soften.
    Head imitation(const Batch& batch, const Head& student, Value answer) const {
        // A segmenter's prediction has been resized to the mask.
        const Value ours = at_least_float32(name() == "segment" ? student.output : student.prediction);
        const Value theirs = cast(answer, ours.dtype());
        Head head{.target = student.target, .output = student.output, .prediction = student.prediction};
        if (student.takes(LabelKind::Numbers)) {
            head.terms = student.loss->terms({ours, theirs});
            head.description =
                fmt::format("{} of '{}' against the teacher {}", student.loss->name, head.target, file());
            return head;
        }
        const double t = options_.temperature;
        const Value losses = t * t *
                             (student.has_classes() ? divergence(ours / t, theirs / t, student.class_axis)
                                                    : binary_divergence(ours / t, theirs / t));
        const Value scored = scored_positions(batch, student, losses.shape());
        head.terms =
            scored ? LossTerms{sum_all(where(scored, losses, 0)), count_true(scored)} : each_element(losses);
        head.is_in_nats = true;
        head.description = fmt::format("KL divergence of '{}' from the teacher {}, at temperature {}",
                                       head.target, file(), t);
        return head;
    }

    TaskPtr student_;
    TaskPtr teacher_;
    Options options_;
    Module module_{teacher_->model};
    std::vector<OnnxValue> inputs_;  ///< of the teacher
    Names fields_;                   ///< that they read
};

TaskPtr make(ModelSetup student) {
    const Settings given = student.settings;
    const ModelSource source = ModelSource::open(options_in<Options>(given).teacher);
    const TaskPtr teacher = make_task(ModelSetup::of(source, known_loss(source.model), {}));
    check_same_tokens(student, *teacher, "teacher");
    if (teacher->spans_batch()) {
        throw bad_input(
            "the teacher {} is for --task {}, and a teacher has to classify or regress; choose another",
            teacher->path.string(), teacher->name());
    }

    OptionSet own;
    declare_new<Options>(own);
    for (const Option& option : own) student.settings.task_options.erase(option.name);
    // Only the teacher knows whether one number is a logit. Outputs that differ are refused later, with both.
    if (!given.names_a_loss() && given.task.empty() &&
        Signature::of(student).classes == Signature::of(*teacher).classes) {
        if (teacher->settings.losses.size() == 1)
            student.settings.losses = teacher->settings.losses;
        else if (Signature::of(*teacher).default_loss == &bce_logits_loss)
            student.settings.losses = {&bce_logits_loss};
    }
    return std::make_shared<Distill>(make_task(std::move(student)), teacher, given);
}

}  // namespace

extern const TaskKind distill_task{
    .claims = [](const ModelSetup& setup) { return !options_in<Options>(setup.settings).teacher.empty(); },
    .make = make,
    .declare = declare_new<Options>};

}  // namespace ortrain
