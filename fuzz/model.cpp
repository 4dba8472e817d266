#include "autodiff/gradients.h"
#include "fuzz/readers.h"
#include "onnx/export.h"
#include "onnx/import.h"
#include "ops/ops.h"
#include "report/inspection.h"
#include "runtime/evaluate.h"
#include "tasks/registry.h"
#include "train/training_plan.h"

namespace ortrain::fuzz {
namespace {

/// For every dimension that the model leaves open.
constexpr int64_t open_extent = 3;

Computation import_with_symbols(Graph& graph, const OnnxGraph& source) {
    ImportOptions options{.evaluate = [](Value value) { return evaluate(value); }};
    for (const OnnxValue& output : source.outputs) options.wanted.push_back(output.name);
    return import_graph(graph, source, options);
}

/// As `build-grad --loss none --wrt` does for each float input: with symbols, and back to ONNX.
void export_gradients(const OnnxGraph& source) {
    Graph graph;
    Computation computation = import_with_symbols(graph, source);
    const Value result = computation.outputs.front().value;
    Values wrt = computation.inputs;
    std::erase_if(wrt, [](Value input) { return !is_float(input.dtype()); });
    if (is_float(result.dtype())) {
        for (const Value gradient : gradients(sum_all(square(result)), wrt)) {
            if (gradient)
                computation.outputs.push_back(
                    {fmt::format("gradient {}", computation.outputs.size()), gradient});
        }
    }
    export_graph(computation);
}

/// A task's options may name other files, which are no part of this one.
TaskPtr task_of(const Model& model, Settings settings) {
    settings.task_options.clear();
    return make_task(ModelSetup::of({model}, std::move(settings), {}));
}

void plan(const TaskPtr& task) {
    PlanOptions options;
    options.provider.threads = 1;
    for (const OnnxValue& input : task->needed_inputs()) {
        for (const Dim& dim : input.type.value_or(Type{}).shape) {
            if (!dim.is_constant()) options.sizes.dims[format_as(dim)] = open_extent;
        }
    }
    TrainingPlan::for_training(task, options, {});
}

}  // namespace

void import_model(std::string_view file) {
    const Model model = Model::from_bytes(std::as_bytes(std::span(file)));
    Graph graph;
    import_with_symbols(graph, model.graph());
}

/// The model itself says which way it goes, so that a try costs only one of them.
void read_model(std::string_view file) {
    const Model model = Model::from_bytes(std::as_bytes(std::span(file)));
    if (const auto recipe = model.recipe())
        return plan(task_of(recipe->source, Settings::parse(recipe->settings)));
    if (model.metadata().contains("export")) return export_gradients(model.graph());
    const TaskPtr task = task_of(model, {});
    try {
        plan(task);
    } catch (const Error&) {
        if (file.size() % 8 == 0) inspect(*task);
    }
}

}  // namespace ortrain::fuzz
