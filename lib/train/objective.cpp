#include "train/objective.h"

#include "autodiff/gradients.h"
#include "onnx/free_batch.h"
#include "ops/ops.h"
#include "runtime/evaluate.h"
#include "train/fixed_batch.h"
#include "transform/composites.h"
#include "transform/precision.h"
#include "transform/sink_slices.h"
#include "transform/wide_norms.h"

namespace ortrain {
namespace {

ImportOptions import_options(const Task& task, const ObjectiveOptions& options) {
    using Mode = ImportOptions::Mode;
    ImportOptions import{.wanted = task.targets, .shapes = options.shapes};
    for (const Weight& weight : task.model.weights()) {
        if (weight.role != Weight::Role::Constant || task.trained.contains(weight.name)) {
            import.parameters.push_back(weight);
        }
    }
    if (options.inference) {
        import.batch_norm = import.dropout = Mode::Inference;
    } else if (const auto mode = task.settings.batch_norm) {
        import.batch_norm = mode == BatchNormMode::Train ? Mode::Training : Mode::Inference;
    }
    import.evaluate = [](Value value) { return evaluate(value); };
    return import;
}

class ObjectiveBuilder {
public:
    ObjectiveBuilder(Graph& graph, const Task& task, const ObjectiveOptions& options)
        : graph_(graph), task_(task), options_(options), forward_(import_targets(graph, task, options)) {}

    Objective build() {
        const OriginScope origin(graph_, {"loss"});
        Objective objective;
        for (size_t index = 0; index < forward_.outputs.size(); ++index)
            objective.heads.push_back(make_head(index));
        check_class_options(objective.heads);
        objective.loss = total_loss(objective.heads);
        forward_.outputs.clear();
        objective.forward = std::move(forward_);
        return objective;
    }

private:
    void check_class_options(const std::vector<Head>& heads) const {
        const ClassOptions& options = task_.settings.classes;
        if (options.weights.empty() && !options.smoothing && !options.ignored) return;
        if (std::ranges::any_of(heads, [](const Head& head) { return head.kind && has_classes(*head.kind); }))
            return;
        throw bad_input(
            "--class-weights, --label-smoothing and --ignore-index are for --loss cross-entropy and "
            "causal-lm; leave them out");
    }

    Head make_head(size_t index) {
        const Settings& settings = task_.settings;
        const auto& [target, output] = forward_.outputs[index];
        if (!is_float(output.dtype())) {
            throw bad_input("'{}' is {}, which has no gradient; name a float value before it with --target",
                            target, output.type());
        }
        Head head{.target = target, .output = output, .prediction = output};
        if (!settings.loss_weights.empty()) head.weight = settings.loss_weights[index];
        if (!settings.loss_output.empty()) {
            head.terms = own_loss(output);
        } else if (task_.has_no_loss()) {
            head.kind = LossKind::None;
            head.labels = add_input(target + "_grad", output.type());
        } else {
            const LabelEvidence evidence =
                index < task_.label_evidence.size() ? task_.label_evidence[index] : LabelEvidence{};
            head.kind = settings.losses.empty()
                            ? evidence.loss
                            : settings.losses[std::min(index, settings.losses.size() - 1)];
            add_loss(head, evidence.are_distributions);
        }
        return head;
    }

    LossTerms own_loss(Value loss) const {
        if (loss.rank() > 0) return {sum_all(loss), dim_value(graph_, product(loss.shape()))};
        return {loss, scalar(graph_, DType::I64, 1)};
    }

    void add_loss(Head& head, bool labels_are_distributions) {
        head.class_axis = class_axis_of(head);
        if (!head.kind && head.output.rank() == 0) {
            throw bad_input("'{0}' is one number; if it is the model's own loss, add --loss-output {0}",
                            head.target);
        }
        const LossKind kind = head.kind.value_or(default_loss(head.output, head.class_axis));
        if (has_classes(kind) && (head.output.rank() == 0 || head.output.dim(head.class_axis) == 1)) {
            throw bad_input(
                "{} needs two or more classes, but '{}' is {}; use --loss bce-logits or mse, or set "
                "--class-axis",
                kind, head.target, head.output.type());
        }
        head.kind = kind;
        head.prediction = prediction_for(kind, head.output, head.class_axis);
        const Type type = labels_type(kind, head.prediction, head.class_axis, labels_are_distributions);
        const std::string name =
            forward_.outputs.size() == 1 ? std::string(labels_name) : head.target + "_labels";
        const bool next = kind == LossKind::CausalLm;
        head.labels = next && !options_.offered.contains(name) ? tokens(head, type) : add_input(name, type);
        const Value labels = next ? next_tokens(head.labels, mask(type.shape)) : head.labels;
        head.terms = loss_terms(kind, head.prediction, labels, head.class_axis, task_.settings.classes);
    }

    int class_axis_of(const Head& head) const {
        const int rank = head.output.rank();
        const std::optional<int64_t> axis = task_.settings.class_axis;
        if (!axis) return default_class_axis(head.output);
        if (*axis >= -rank && *axis < rank) return normalize_axis(*axis, rank);
        throw bad_input("--class-axis is {}, but '{}' is {}; choose one of its axes", *axis, head.target,
                        head.output.type());
    }

    /// input_ids, or else the first input that could be.
    Value tokens(const Head& head, const Type& labels) const {
        const auto fits = [&](Value input) {
            return is_integer(input.dtype()) && label_of(input) != mask_name && input.rank() > 1 &&
                   std::ranges::equal(input.shape(), labels.shape, std::not_fn(provably_differ));
        };
        if (const Value ids = find_input("input_ids"); ids && fits(ids)) return ids;
        if (const auto ids = std::ranges::find_if(forward_.inputs, fits); ids != forward_.inputs.end())
            return *ids;
        throw bad_input(
            "causal-lm needs an input of token ids and a score for each token at each position, but '{}' is "
            "{} and no integer input is {}; choose another --loss or --target",
            head.target, head.output.type(), format_shape(labels.shape));
    }

    Value mask(const Shape& shape) {
        if (const Value mask = find_input(mask_name)) {
            if (mask.rank() == std::ssize(shape)) return mask;
            throw bad_input(
                "causal-lm needs an {} of shape {}, but it is {}; export the model with such a mask",
                mask_name, format_shape(shape), mask.type());
        }
        if (!options_.offered.contains(std::string(mask_name))) return {};
        const std::vector<OnnxValue>& inputs = task_.model.graph().inputs;
        const auto declared = std::ranges::find(inputs, mask_name, &OnnxValue::name);
        const DType dtype = declared != inputs.end() && declared->type ? declared->type->dtype : DType::I64;
        return forward_.inputs.emplace_back(input(graph_, std::string(mask_name), {dtype, shape}));
    }

    Value find_input(std::string_view name) const {
        const auto found = std::ranges::find(forward_.inputs, name, label_of);
        return found == forward_.inputs.end() ? Value() : *found;
    }

    Value add_input(const std::string& wanted_name, const Type& type) {
        const std::string name = unused_name(wanted_name, task_, added_);
        added_.insert(name);
        return forward_.inputs.emplace_back(input(graph_, name, type));
    }

    Graph& graph_;
    const Task& task_;
    const ObjectiveOptions& options_;
    Computation forward_;
    std::set<std::string> added_;
};

std::string describe_loss(const Head& head, bool chosen_by_default) {
    if (!head.kind) return fmt::format("loss: the model's own '{}'", head.target);
    const std::string& labels = label_of(head.labels);
    if (head.kind == LossKind::None) {
        return fmt::format("loss: none; the gradient of '{}' is the input '{}'", head.target, labels);
    }
    std::string text = fmt::format("loss: {} of '{}'", *head.kind, head.target);
    if (head.prediction != head.output) text += " as probabilities";
    if (has_classes(*head.kind)) {
        text += fmt::format(" ({} classes on axis {})", head.output.dim(head.class_axis), head.class_axis);
    }
    text += fmt::format(" against {}'{}'", head.kind == LossKind::CausalLm ? "the next of " : "", labels);
    if (head.weight != 1) text += fmt::format(", with weight {}", head.weight);
    return chosen_by_default ? text + "; --loss chooses another" : text;
}

}  // namespace

Values Objective::results() const {
    if (loss) return {loss};
    Values outputs;
    for (const Head& head : heads) outputs.push_back(head.output);
    return outputs;
}

Gradients Objective::gradients_of(Inputs wrt) const {
    if (loss) return gradients(loss, wrt);
    Values seeds;
    for (const Head& head : heads) seeds.push_back(head.labels);
    return gradients(results(), seeds, wrt);
}

Computation import_targets(Graph& graph, const Task& task, const ObjectiveOptions& options) {
    const ImportOptions import = import_options(task, options);
    const Computation imported = options.batching == Batching::Freed
                                     ? import_with_freed_batch(graph, task.model.graph(), import)
                                     : import_graph(graph, task.model.graph(), import);
    const Values results = sink_slices(recognize_composites(with_norms_in_float32(imported.results())));
    if (options.purpose == Purpose::Running)
        return with_master_weights(imported.with_results(results), task.trained);
    const DType products =
        options.purpose == Purpose::Exporting ? task.settings.activation_type() : DType::F32;
    return imported.with_results(with_products_in(products, results));
}

std::vector<Error> import_obstacles(const Task& task, const ObjectiveOptions& options) {
    return find_obstacles(task.model.graph(), import_options(task, options));
}

Value total_loss(const std::vector<Head>& heads) {
    Value loss;
    for (const Head& head : heads) {
        if (head.kind == LossKind::None) continue;
        const Value part = head.weight == 1 ? head.terms.mean() : head.weight * head.terms.mean();
        loss = loss ? loss + cast(part, loss.dtype()) : part;
    }
    return loss;
}

Objective build_objective(Graph& graph, const Task& task, const ObjectiveOptions& options) {
    if (options.batching == Batching::Accumulated) {
        ObjectiveOptions single = options;
        single.batching = Batching::AsDeclared;
        for (auto& [name, shape] : single.shapes) shape.front() = 1;
        return accumulate(build_objective(graph, task, single),
                          options.shapes.begin()->second.front().constant());
    }
    try {
        return ObjectiveBuilder(graph, task, options).build();
    } catch (const Error& error) {
        throw error.within(task.path.string());
    }
}

Names describe_losses(const Objective& objective, const Task& task) {
    Names sentences;
    for (const Head& head : objective.heads)
        sentences.push_back(describe_loss(head, task.settings.losses.empty()));
    return sentences;
}

std::string unused_name(const std::string& name, const Task& task, const std::set<std::string>& taken) {
    const OnnxGraph& graph = task.model.graph();
    const auto is_used = [&](const std::string& candidate) {
        return taken.contains(candidate) || graph.initializers.contains(candidate) ||
               std::ranges::count(graph.inputs, candidate, &OnnxValue::name) > 0;
    };
    std::string candidate = name;
    for (int number = 2; is_used(candidate); ++number) candidate = fmt::format("{}_{}", name, number);
    return candidate;
}

}  // namespace ortrain
