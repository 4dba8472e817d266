#include "data/bind.h"
#include "model/signature.h"
#include "ops/ops.h"
#include "tasks/next_tokens.h"
#include "tasks/reduction.h"
#include "tasks/registry.h"
#include "tasks/supervised.h"

/// --loss-graph: the user's own loss, as an ONNX file. Its inputs are the model's outputs and the data's
/// fields, by name, and its first output is averaged.
namespace ortrain {
namespace {

struct Options {
    std::filesystem::path file;

    void declare(OptionSet& options) {
        options.add(
            "Task and loss",
            {single("--loss-graph", "FILE",
                    "An ONNX loss of the model's outputs and the data's fields, by name", file, any_text)});
    }
};

/// Its initializers are constants, since its weights are never looked for.
Module open_loss(const std::filesystem::path& file) {
    const Model model = Model::load(file);
    if (model.graph().outputs.empty())
        throw bad_input("{} has no output; make the loss its first", file.string());
    return {model, {model.graph().outputs.front().name}, "loss/"};
}

Names names_of(const std::vector<OnnxValue>& values) {
    Names names;
    for (const OnnxValue& value : values) names.push_back(value.name);
    return names;
}

/// A loss may take one number for each example as a vector, where the model gives a column.
bool fits_labels(Value labels, const Type& wanted) {
    return labels.shape() == wanted.shape ||
           (is_float(wanted.dtype) && labels.rank() == 1 && wanted.shape == Shape{labels.dim(0), 1});
}

class LossGraph final : public Task {
public:
    explicit LossGraph(ModelSetup setup)
        : Task(std::move(setup)),
          loss_(open_loss(options_in<Options>(settings).file)),
          inputs_(loss_.inputs()) {
        if (!settings.loss_output.empty() || !settings.task.empty() || has_no_loss())
            throw bad_input(
                "--loss-graph is the whole loss; leave out --loss-output, --task and --loss none");
        refuse_loss_flags(settings, "--loss-graph");
        if (is_language_model(*this)) settings.losses = {&causal_lm_loss};
        Names offered = names_of(model.graph().outputs);
        offered.insert(offered.end(), settings.targets.begin(), settings.targets.end());
        targets = names_of(inputs_);
        std::erase_if(targets,
                      [&](const std::string& name) { return std::ranges::count(offered, name) == 0; });
        if (targets.empty()) {
            throw bad_input("{} reads {}, but the model gives {}; name one of the loss's inputs after that",
                            file(), quoted_list(names_of(inputs_)), quoted_list(offered));
        }
    }

    void add_needs(DataNeeds& needs) const override {
        needs.labels = predicts_tokens() ? DataNeeds::Labels::NextTokens : DataNeeds::Labels::None;
        for (const auto& [name, type] : inputs_) {
            if (is_target(name) || std::ranges::count(needs.inputs, name, &FieldSpec::name) > 0) continue;
            if (may_be_labels(name, {}) && predicts_tokens()) continue;
            if (may_be_labels(name, {})) {
                needs.labels =
                    is_float(type->dtype) ? DataNeeds::Labels::Numbers : DataNeeds::Labels::Classes;
                needs.loss_is_open = is_float(type->dtype);
                needs.classes = Signature::of(*this).classes;
                continue;
            }
            FieldSpec& extra = needs.extra.emplace_back(name, type->dtype);
            for (size_t axis = 1; axis < type->shape.size(); ++axis)
                extra.shape.push_back(type->shape[axis].is_constant() ? type->shape[axis].constant()
                                                                      : FieldSpec::any);
        }
    }

    Settled settled(const Trial& trial) const override {
        if (!settings.losses.empty()) return {};
        const auto task = std::make_shared<LossGraph>(*this);
        const Loss* guessed = trial.objective.answers.front().loss;
        const bool is_logit =
            guessed == &mse_loss && trial.labelled && trial.labelled->class_names().size() == 2;
        task->settings.losses = {is_logit ? &bce_logits_loss : guessed};
        return {task, is_logit};
    }

    Objective objective(Batch& batch) const override {
        const Values outputs = batch.call(module());
        Arguments arguments;
        for (size_t i = 0; i < targets.size(); ++i) arguments[targets[i]] = outputs[i];
        Value labels;
        for (const OnnxValue& input : inputs_) {
            if (!is_target(input.name)) arguments[input.name] = field_for(batch, input, outputs.front());
            check_fits(input, arguments[input.name]);
            if (!is_target(input.name) && may_be_labels(input.name, {})) labels = arguments[input.name];
        }
        const Value loss = call_loss(batch, arguments);
        check_fixed_batch(loss, outputs.front());
        return {{{.target = loss_.outputs.front(),
                  .output = loss,
                  .prediction = loss,
                  .terms = terms_of_own_loss(loss),
                  .description = fmt::format("the mean of '{}' of {}, on {}", loss_.outputs.front(), file(),
                                             quoted_list(names_of(inputs_)))}},
                {answer(batch, outputs.front(), labels)}};
    }

    std::string_view name() const override { return ""; }
    std::vector<Module> frozen_modules() const override { return {loss_}; }
    Settings record() const override { return plain().record(); }
    ConfigChanges config_changes(const Head& answer, const Names& output_names) const override {
        return plain().config_changes(answer, output_names);
    }

private:
    std::string file() const { return loss_.model.path().string(); }
    bool predicts_tokens() const { return settings.has_loss(LabelKind::NextTokens); }
    bool is_target(const std::string& name) const { return std::ranges::count(targets, name) > 0; }

    /// How the trained model is read by those who lack the loss.
    Supervised plain() const {
        ModelSetup setup = *this;
        setup.settings.targets = {targets.front()};
        return Supervised(std::move(setup));
    }

    /// An axis that the loss leaves open is as long as the output's of the same name, or else in the same
    /// place.
    Value field_for(Batch& batch, const OnnxValue& input, Value output) const {
        if (const Value read = batch.find(input.name)) return read;
        const Shape& named = std::ranges::find(inputs_, targets.front(), &OnnxValue::name)->type->shape;
        Type type = *input.type;
        for (size_t axis = 0; axis < type.shape.size(); ++axis) {
            Dim& dim = type.shape[axis];
            if (dim.is_constant() && axis > 0) continue;
            const size_t same = std::ranges::find(named, dim) - named.begin();
            const auto place = static_cast<int>(axis > 0 && same < named.size() ? same : axis);
            if (place >= output.rank()) {
                throw bad_input(
                    "{}: input '{}' is {}, and nothing says what '{}' is, since '{}' is {}; fix that axis",
                    file(), input.name, *input.type, dim, targets.front(), output.type());
            }
            dim = output.dim(place);
        }
        const bool stands_for_labels = may_be_labels(input.name, {}) && !batch.offers(input.name);
        if (stands_for_labels && predicts_tokens() && !batch.offers(labels_name) &&
            !batch.options().offered.empty())
            return cast(own_tokens(batch, output), type.dtype);
        return batch.field(stands_for_labels ? std::string(labels_name) : input.name, type);
    }

    /// The labels of plain text, as transformers has them: its tokens, unshifted, with the padding ignored.
    Value own_tokens(Batch& batch, Value output) const {
        Head head{.target = targets.front(), .class_axis = output.rank() - 1, .output = output};
        head.use(causal_lm_loss);
        const Value tokens = cast(token_ids(batch, head), DType::I64);
        const Value mask = token_mask(batch, model, tokens.shape());
        return mask ? where(cast(mask, DType::Bool), tokens, ignored_label) : tokens;
    }

    /// The batch is judged apart.
    void check_fits(const OnnxValue& input, Value argument) const {
        Shape declared = input.type->shape;
        if (!declared.empty() && argument.rank() > 0) declared.front() = argument.dim(0);
        if (may_be_equal(declared, argument.shape()) &&
            is_float(argument.dtype()) == is_float(input.type->dtype))
            return;
        throw bad_input("{}: input '{}' is {}, but the model's is {}; export the loss for that", file(),
                        input.name, *input.type, argument.type());
    }

    Value call_loss(Batch& batch, const Arguments& arguments) const {
        try {
            const Value loss = batch.call_frozen(loss_, arguments).front();
            const bool is_one_number =
                product(loss.shape()) == 1 && arguments.at(targets.front()).dim(0) != 1;
            if (is_float(loss.dtype())) return at_least_float32(is_one_number ? reshape(loss, {}) : loss);
            throw bad_input("its first output is {}, which has no gradient; make the loss its first",
                            loss.type());
        } catch (const Error& error) {
            throw error.within(file());
        }
    }

    /// A loss that was exported for one batch size serves for others, unless it may have that size built in.
    void check_fixed_batch(Value loss, Value output) const {
        const Type& declared = *std::ranges::find(inputs_, targets.front(), &OnnxValue::name)->type;
        if (declared.shape.empty() || !provably_differ(declared.shape.front(), output.dim(0))) return;
        if (loss.rank() > 0 || output.dim(0) == 1) return;
        const Reduction reduction = reduction_of(loss, output.dim(0).constant());
        if (reduction == Reduction::Mean || reduction == Reduction::Blend) return;
        throw bad_input("{}: input '{}' is {}, but the model's is {}; export the loss with a dynamic batch",
                        file(), targets.front(), declared, output.type());
    }

    /// Scores for classes, where the labels are class numbers that fit, and else plain numbers. --loss may
    /// say.
    Head answer(Batch& batch, Value output, Value labels) const {
        Head head{.target = targets.front(), .output = output};
        head.class_axis = class_axis_of(head, settings);
        const bool classifies = labels && !is_float(labels.dtype()) && output.rank() == labels.rank() + 1 &&
                                output.dim(head.class_axis) != 1;
        head.use(settings.loss_of(0) ? *settings.loss_of(0) : classifies ? cross_entropy_loss : mse_loss);
        const Type wanted = head.labels_type();
        if (head.takes(LabelKind::NextTokens)) {
            head.labels = labels && made_by<op::Input>(labels) ? labels : token_ids(batch, head);
            labels = head.offers["next_tokens"] =
                next_tokens(head.labels, token_mask(batch, model, wanted.shape));
        } else if (labels && is_float(labels.dtype()) == is_float(wanted.dtype) &&
                   fits_labels(labels, wanted)) {
            head.labels = labels;
            if (!head.has_classes()) head.prediction = reshape(head.prediction, labels.shape());
        }
        if (head.labels)
            head.terms = head.loss->terms(
                {at_least_float32(head.prediction), cast(labels, wanted.dtype), head.class_axis});
        return head;
    }

    Module loss_;
    std::vector<OnnxValue> inputs_;  ///< of the loss
};

}  // namespace

extern const TaskKind loss_graph_task{
    .claims = [](const ModelSetup& setup) { return !options_in<Options>(setup.settings).file.empty(); },
    .make = [](ModelSetup setup) -> TaskPtr { return std::make_shared<LossGraph>(std::move(setup)); },
    .declare = declare_new<Options>};

}  // namespace ortrain
