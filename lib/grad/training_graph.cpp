#include "grad/training_graph.h"

#include "model/shapes.h"
#include "onnx/export.h"
#include "ops/sources.h"
#include "ort/artifacts.h"
#include "tasks/backward.h"
#include "tasks/next_tokens.h"

namespace ortrain {
namespace {

/// All of the model's inputs, read or not, so that the same feeds serve both graphs. Then the loss's. A task
/// that feeds the model several times has only fields of its own.
Values interface_of(Graph& graph, const Task& task, const Objective& objective, const InputShapes& shapes) {
    Values added = objective.forward.inputs;
    const auto is_read = [&](const OnnxValue& input) {
        return std::ranges::count(added, input.name, label_of) > 0;
    };
    if (!added.empty() && task.spans_batch() && std::ranges::none_of(task.model.graph().inputs, is_read))
        return added;
    Values inputs;
    for (const auto& [name, type] : task.model.graph().inputs) {
        if (const auto read = std::ranges::find(added, name, label_of); read != added.end()) {
            inputs.push_back(*read);
            added.erase(read);
        } else if (type) {
            inputs.push_back(
                input(graph, name, {type->dtype, shapes.contains(name) ? shapes.at(name) : type->shape}));
        }
    }
    inputs.insert(inputs.end(), added.begin(), added.end());
    return inputs;
}

void add_outputs(Computation& computation, Value loss, const Backward& backward, const Task& task,
                 const Log& log) {
    std::set<std::string> taken;
    for (const Value input : computation.inputs) taken.insert(label_of(input));
    const auto add = [&](const std::string& wanted_name, Value value) {
        const std::string name = unused_name(wanted_name, task, taken);
        if (name != wanted_name)
            log.note(fmt::format("the name '{}' is taken, so that output is '{}'", wanted_name, name));
        taken.insert(name);
        computation.outputs.push_back({name, value});
    };
    if (loss) add("loss", loss);
    for (const auto& [source, gradient] : backward.parameters) add(label_of(source) + "_grad", gradient);
    for (const auto& [source, gradient] : backward.inputs) add(label_of(source) + "_grad", gradient);
}

Names summarize(const Computation& computation, const Objective& objective, const Backward& backward,
                const Task& task) {
    Names inputs;
    Names outputs;
    for (const Value input : computation.inputs) inputs.push_back(label_of(input));
    for (const Computation::Output& output : computation.outputs) outputs.push_back(output.name);
    Names sentences = objective.descriptions();
    sentences.push_back(describe_trained(backward, task));
    if (!inputs.empty()) sentences.push_back("inputs: " + quoted_list(inputs));
    sentences.push_back("outputs: " + quoted_list(outputs));
    return sentences;
}

/// PyTorch's defaults, as in a run.
std::optional<OrtArtifacts::AdamW> ort_adamw(const Optimizer& optimizer) {
    optimizer.check();
    const bool is_adamw = optimizer.kind == OptimizerKind::AdamW;
    const double decay = optimizer.weight_decay.value_or(is_adamw ? 0.01 : 0);
    if (is_adamw || (optimizer.kind == OptimizerKind::Adam && decay == 0)) {
        const auto [beta1, beta2] = optimizer.betas.value_or(std::pair(0.9, 0.999));
        return OrtArtifacts::AdamW{beta1, beta2, optimizer.epsilon.value_or(1e-8), decay};
    }
    if (optimizer.kind == OptimizerKind::Sgd && decay == 0 && optimizer.momentum.value_or(0) == 0)
        return std::nullopt;
    throw unsupported(
        "ONNX Runtime has no such {}; use adamw, adam without --weight-decay, or sgd without that and "
        "--momentum",
        optimizer.kind);
}

std::string describe_optimizer(const std::optional<OrtArtifacts::AdamW>& adamw) {
    if (!adamw) return "optimizer: sgd";
    return fmt::format("optimizer: adamw with betas {},{}, eps {} and weight decay {}", adamw->beta1,
                       adamw->beta2, adamw->epsilon, adamw->weight_decay);
}

/// Each once, and without a loss that the model computes itself.
std::vector<Computation::Output> targets_of(const Objective& objective) {
    std::vector<Computation::Output> targets;
    for (const Head& head : objective.answers) {
        if (head.loss && std::ranges::count(targets, head.target, &Computation::Output::name) == 0)
            targets.push_back({head.target, head.output});
    }
    return targets;
}

/// The model's outputs that no loss reads, since a model for inference may want them.
Computation import_other_outputs(Graph& graph, const Task& task, const ObjectiveOptions& options,
                                 const Log& log) {
    Module others = task.module().with_outputs({});
    for (const auto& [name, type] : task.model.graph().outputs) {
        if (type && std::ranges::count(task.targets, name) == 0) others.outputs.push_back(name);
    }
    try {
        if (!others.outputs.empty()) return others.call(graph, options.call);
    } catch (const Error& error) {
        log.warn(fmt::format("the eval model lacks {}: {}", quoted_list(others.outputs), error.what()));
    }
    return {};
}

void add_missing(Values& values, const Values& more) {
    for (const Value value : more) {
        if (std::ranges::count(values, value) == 0) values.push_back(value);
    }
}

/// Adds the model in inference mode, and gives both steps their outputs.
void add_evaluation(OrtArtifacts& artifacts, const Objective& trained, const Task& task,
                    ObjectiveOptions options, bool output_targets, const Log& log) {
    Graph& graph = trained.loss.graph();
    options.call.inference = true;
    const Objective evaluated = build_objective(graph, task, options);
    const Computation others = import_other_outputs(graph, task, options, log);
    add_missing(artifacts.training.state, evaluated.forward.state);
    add_missing(artifacts.training.state, others.state);

    std::set<std::string> taken;
    artifacts.exportable = others.outputs;
    for (const auto& output : others.outputs) taken.insert(output.name);
    for (const auto& target : targets_of(evaluated)) taken.insert(target.name);
    const std::string loss = unused_name("loss", task, taken);
    artifacts.training.outputs = {{loss, trained.loss}};
    artifacts.evaluated = {{loss, evaluated.loss}};

    auto& place = output_targets ? artifacts.evaluated : artifacts.exportable;
    std::ranges::copy(targets_of(evaluated), back_inserter(place));
    if (output_targets) std::ranges::copy(targets_of(trained), back_inserter(artifacts.training.outputs));
}

ObjectiveOptions checked_for_export(const Task& task) {
    check_sizes(task, task.settings.default_sizes);
    check_causality(task);
    ObjectiveOptions options = training_graph_options(task);
    options.call.purpose = Purpose::Exporting;
    return options;
}

}  // namespace

ObjectiveOptions training_graph_options(const Task& task) {
    ObjectiveOptions options{{.has_examples_first = false}};
    if (!task.has_no_loss()) options.call.shapes = with_one_batch_symbol(task.model.graph());
    // The loss heeds a mask even where the model itself never reads it.
    if (options.call.shapes.contains(mask_name)) options.offered.emplace(mask_name);
    return options;
}

ExportedGraph export_training_graph(const Task& task, const Log& log) {
    const ObjectiveOptions options = checked_for_export(task);
    Graph graph;
    const Objective objective = build_objective(graph, task, options);

    Computation computation{.inputs = interface_of(graph, task, objective, options.call.shapes),
                            .state = objective.forward.state};
    const Backward backward = differentiate(objective, task, wrt_inputs(computation.inputs, task));
    check_has_gradients(backward, task);
    warn_of_unreached(backward, task, log);
    add_outputs(computation, objective.loss, backward, task, log);

    Names parameters;
    for (const Value parameter : computation.state) parameters.push_back(label_of(parameter));
    return {export_graph(computation), parameters, summarize(computation, objective, backward, task)};
}

Names write_training_graph(const Task& task, const std::filesystem::path& path, const Log& log) {
    const ExportedGraph exported = export_training_graph(task, log);
    task.model.save_training_graph(path, exported.graph, exported.parameters, task.settings.serialize());
    return exported.summary;
}

Names write_ort_artifacts(const Task& task, const OrtOptions& ort, const std::filesystem::path& folder,
                          const Log& log) {
    if (task.has_no_loss() || !task.settings.wrt.empty()) {
        throw unsupported("ONNX Runtime takes and returns no gradients, as {} needs; use --format onnx",
                          task.has_no_loss() ? "--loss none" : "--wrt");
    }
    OrtArtifacts artifacts{.adamw = ort_adamw(ort.optimizer)};
    const ObjectiveOptions options = checked_for_export(task);
    Graph graph;
    const Objective objective = build_objective(graph, task, options);
    const Backward backward = differentiate(objective, task);
    check_has_gradients(backward, task);
    warn_of_unreached(backward, task, log);

    artifacts.training = objective.forward;
    artifacts.training.inputs = interface_of(graph, task, objective, options.call.shapes);
    for (const auto& [parameter, gradient] : backward.parameters)
        artifacts.gradients.push_back({parameter, gradient});
    add_evaluation(artifacts, objective, task, options, ort.output_targets, log);
    write_ort_artifacts(artifacts, folder);

    Names sentences = summarize(artifacts.training, objective, backward, task);
    sentences.push_back(describe_optimizer(artifacts.adamw));
    return sentences;
}

}  // namespace ortrain
