#include "tasks/supervised.h"

#include "model/signature.h"
#include "ops/ops.h"
#include "tasks/illustration.h"
#include "tasks/label_loss.h"
#include "tasks/next_tokens.h"

namespace ortrain {
namespace {

using Labels = DataNeeds::Labels;

Labels labels_for(const Loss& loss) {
    switch (loss.labels) {
        case LabelKind::NextTokens: return Labels::NextTokens;
        case LabelKind::Classes: return Labels::Classes;
        case LabelKind::Binary: return Labels::Binary;
        default: return Labels::Numbers;
    }
}

Labels labels_of_own_loss(const std::vector<FieldSpec>& inputs) {
    const auto labels = std::ranges::find(inputs, labels_name, &FieldSpec::name);
    if (labels == inputs.end()) return Labels::None;
    return is_float(labels->dtype) ? Labels::Numbers : Labels::Classes;
}

std::string labels_of(const ModelSetup& setup, size_t target) {
    return setup.targets.size() == 1 ? std::string(labels_name) : setup.targets[target] + "_labels";
}

Value new_field(Batch& batch, const ModelSetup& setup, const std::string& name, const Type& type) {
    std::set<std::string> taken;
    for (const Value field : batch.forward().inputs) taken.insert(label_of(field));
    return batch.field(unused_name(name, setup, taken), type);
}

void check_class_options(const ClassOptions& options, const std::vector<Head>& heads) {
    if (options.weights.empty() && !options.smoothing && !options.ignored) return;
    if (std::ranges::any_of(heads, &Head::has_classes)) return;
    throw bad_input(
        "--class-weights, --label-smoothing and --ignore-index are for --loss cross-entropy and "
        "causal-lm; leave them out");
}

}  // namespace

Supervised::Supervised(ModelSetup setup, std::vector<const Loss*> admitted)
    : Task(std::move(setup)), admitted_(std::move(admitted)), is_default_(settings.losses.empty()) {
    for (const Loss* loss : settings.losses) {
        if (admit(loss) == loss) continue;
        throw bad_input("--loss {} is not for --task {}; leave one of them out", loss->name, settings.task);
    }
}

const Loss* Supervised::admit(const Loss* loss) const {
    const bool fits = admitted_.empty() || std::ranges::count(admitted_, loss->labels, &Loss::labels) > 0;
    return fits ? loss : admitted_.back();
}

void Supervised::add_needs(DataNeeds& needs) const {
    const Loss* first = settings.loss_of(0);
    if (!settings.loss_output.empty()) {
        needs.labels = labels_of_own_loss(needs.inputs);
    } else if (first && first->labels == LabelKind::NextTokens) {
        needs.labels = Labels::NextTokens;
    } else {
        const Signature signature = Signature::of(*this);
        needs.classes = signature.classes;
        needs.loss_is_open = !first && admitted_.empty();
        needs.labels = labels_for(first ? *first : *admit(signature.default_loss));
        for (size_t target = 0; first && targets.size() > 1 && target < targets.size(); ++target) {
            if (settings.loss_of(target)->labels == LabelKind::Binary)
                needs.binary_arrays.push_back(labels_of(*this, target));
        }
    }
}

Settled Supervised::settled(const Trial& trial) const {
    if (!are_distributions_.empty() || !settings.loss_output.empty()) return {};
    const auto task = std::make_shared<Supervised>(*this);
    task->settings.losses.clear();
    bool differs = false;
    for (const Head& head : trial.objective.answers) {
        const LabelEvidence evidence =
            trial.labelled && head.labels
                ? weigh_labels(head, trial.batch_size, *trial.labelled, trial.fields, is_default_)
                : LabelEvidence{};
        const Loss& loss = *admit(is_default_ && evidence.loss ? evidence.loss : head.loss);
        if (loss.labels == LabelKind::Binary && evidence.has_amounts) {
            throw bad_input(
                "{}: '{}' has numbers outside 0 to 1, which are no classes' probabilities; use --task "
                "regress",
                trial.labelled->source(), label_of(head.labels));
        }
        task->settings.losses.push_back(&loss);
        task->are_distributions_.push_back(evidence.are_distributions && loss.has_classes());
        differs |= &loss != head.loss || evidence.are_distributions;
    }
    return {task, differs};
}

Objective Supervised::objective(Batch& batch) const {
    std::vector<Head> heads;
    for (const Value output : batch.call(module())) heads.push_back(make_head(batch, heads.size(), output));
    check_class_options(settings.classes, heads);
    return {heads, heads};
}

Head Supervised::make_head(Batch& batch, size_t index, Value output) const {
    Head head{.target = targets[index], .output = output, .prediction = output};
    if (!is_float(output.dtype())) {
        throw bad_input("'{}' is {}, which has no gradient; name a float value before it with --target",
                        head.target, output.type());
    }
    if (!settings.loss_weights.empty()) head.weight = settings.loss_weights[index];
    if (!settings.loss_output.empty()) {
        head.terms = terms_of_own_loss(output);
    } else if (has_no_loss()) {
        head.loss = settings.loss_of(index);
        head.labels = new_field(batch, *this, head.target + "_grad", output.type());
    } else {
        add_loss(batch, index, head);
    }
    head.description = describe(head);
    return head;
}

void Supervised::add_loss(Batch& batch, size_t index, Head& head) const {
    head.class_axis = class_axis_of(head, settings);
    const Loss* given = settings.loss_of(index);
    if (!given && head.output.rank() == 0)
        throw bad_input("'{0}' is one number; if it is the model's own loss, add --loss-output {0}",
                        head.target);
    const Loss& loss = given ? *given : *admit(&default_loss(head.output, head.class_axis));
    if (loss.has_classes() && (head.output.rank() == 0 || head.output.dim(head.class_axis) == 1)) {
        throw bad_input(
            "{} needs two or more classes, but '{}' is {}; use --loss bce-logits or mse, or set --class-axis",
            loss.name, head.target, head.output.type());
    }
    head.use(loss);
    head.ignored = settings.classes.ignored.value_or(ignored_label);

    const Type type = head.labels_type(index < are_distributions_.size() && are_distributions_[index]);
    const std::string name = labels_of(*this, index);
    const bool shifts = head.takes(LabelKind::NextTokens);
    head.labels =
        shifts && !batch.offers(name) ? token_ids(batch, head) : new_field(batch, *this, name, type);
    Value labels = head.labels;
    if (shifts)
        labels = head.offers["next_tokens"] = next_tokens(labels, token_mask(batch, model, type.shape));
    head.terms = loss.terms({at_least_float32(head.prediction), labels, head.class_axis, settings.classes});
}

std::string Supervised::describe(const Head& head) const {
    if (!head.loss) return fmt::format("the model's own '{}'", head.target);
    const std::string& labels = label_of(head.labels);
    if (has_no_loss())
        return fmt::format("none; the gradient of '{}' is the input '{}'", head.target, labels);
    std::string text = fmt::format("{} of '{}'", head.loss->name, head.target);
    if (head.prediction != head.output) text += " as probabilities";
    if (head.has_classes())
        text += fmt::format(" ({} classes on axis {})", head.output.dim(head.class_axis), head.class_axis);
    text += fmt::format(" against {}'{}'", head.takes(LabelKind::NextTokens) ? "the next of " : "", labels);
    if (head.weight != 1) text += fmt::format(", with weight {}", head.weight);
    return is_default_ ? text + "; --loss chooses another" : text;
}

std::string_view Supervised::name() const {
    return settings.losses.empty() ? "" : task_of(*settings.losses.front());
}

// Class weights and smoothing steer training; a score on new data is the plain one.
Settings Supervised::record() const {
    Settings loss{.losses = settings.losses,
                  .loss_weights = settings.loss_weights,
                  .loss_output = settings.loss_output,
                  .classes = {.ignored = settings.classes.ignored}};
    if (!settings.new_head) {
        loss.targets = settings.targets;
        loss.class_axis = settings.class_axis;
    }
    return loss;
}

ConfigChanges Supervised::config_changes(const Head& answer, const Names& output_names) const {
    if (!answer.loss || answer.takes(LabelKind::NextTokens) || (output_names.empty() && !settings.new_head))
        return {};
    return class_changes(answer.output.rank() < 2 ? 1 : answer.output.dim(answer.class_axis).constant(),
                         output_names,
                         answer.has_classes()              ? "single_label_classification"
                         : answer.takes(LabelKind::Binary) ? "multi_label_classification"
                                                           : "regression");
}

const Illustrator* Supervised::illustrator() const {
    return name() == "classify" ? &class_illustrator : nullptr;
}

std::string_view task_of(const Loss& loss) {
    switch (loss.labels) {
        case LabelKind::Classes:
        case LabelKind::Binary: return "classify";
        case LabelKind::NextTokens: return "causal-lm";
        case LabelKind::Numbers: return "regress";
        case LabelKind::Gradient: break;
    }
    return "";
}

void refuse_loss_flags(const Settings& settings, std::string_view task) {
    if (settings.classes.weights.empty() && !settings.classes.smoothing && settings.loss_weights.size() != 1)
        return;
    throw bad_input(
        "--class-weights, --label-smoothing and --loss-weight do not change the loss of {}; leave them out",
        task);
}

int class_axis_of(const Head& head, const Settings& settings) {
    const int rank = head.output.rank();
    const std::optional<int64_t> axis = settings.class_axis;
    if (!axis) return default_class_axis(head.output);
    if (*axis >= -rank && *axis < rank) return normalize_axis(*axis, rank);
    throw bad_input("--class-axis is {}, but '{}' is {}; choose one of its axes", *axis, head.target,
                    head.output.type());
}

LossTerms terms_of_own_loss(Value loss) {
    return loss.rank() > 0 ? each_element(loss) : LossTerms{loss, scalar(loss.graph(), DType::I64, 1)};
}

}  // namespace ortrain
