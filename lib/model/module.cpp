#include "model/module.h"

#include <unordered_set>

#include "graph/copy.h"
#include "onnx/free_batch.h"
#include "ops/ops.h"
#include "runtime/evaluate.h"
#include "transform/composites.h"
#include "transform/precision.h"
#include "transform/sink_slices.h"
#include "transform/wide_norms.h"

namespace ortrain {
namespace {

constexpr uint32_t streams_per_call = 1 << 24;

ImportOptions import_options(const Module& module, const CallOptions& options) {
    using Mode = ImportOptions::Mode;
    ImportOptions import{.wanted = module.outputs,
                         .shapes = options.shapes,
                         .prefix = module.prefix,
                         .first_stream = options.number * streams_per_call};
    if (options.has_examples_first) import.example_axes = module.example_axes;
    for (const Weight& weight : module.model.weights()) {
        if (weight.role != Weight::Role::Constant || module.trained.contains(weight.name))
            import.parameters.push_back(weight);
    }
    if (options.inference) {
        import.batch_norm = import.dropout = Mode::Inference;
    } else if (module.batch_norm) {
        import.batch_norm = module.batch_norm == BatchNormMode::Train ? Mode::Training : Mode::Inference;
    }
    import.evaluate = [](Value value) { return evaluate(value); };
    return import;
}

/// The module alone, on op::Inputs, so that no pass sees what its arguments came from.
Computation import_and_simplify(Graph& graph, const Module& module, const CallOptions& options) {
    const ImportOptions import = import_options(module, options);
    const Computation imported = options.batching == Batching::Freed
                                     ? import_with_freed_batch(graph, module.model.graph(), import)
                                     : import_graph(graph, module.model.graph(), import);
    const Values results = sink_slices(recognize_composites(with_norms_in_float32(imported.results())));
    if (options.purpose == Purpose::Running)
        return with_master_weights(imported.with_results(results), module.trained);
    const DType operands = options.purpose == Purpose::Exporting ? module.activations : DType::F32;
    return imported.with_results(with_matmuls_in(operands, results));
}

Computation import_alone(Graph& graph, const Module& module, const CallOptions& options) {
    Graph scratch;
    return copy_into(graph, import_and_simplify(scratch, module, options));
}

}  // namespace

std::vector<OnnxValue> Module::inputs() const {
    const OnnxGraph& graph = model.graph();
    std::unordered_set<std::string_view> read(outputs.begin(), outputs.end());
    const auto is_read = [&](const std::string& name) { return !name.empty() && read.contains(name); };
    for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
        if (std::ranges::any_of(node->outputs, is_read)) add_names_read(*node, read);
    }
    std::vector<OnnxValue> needed;
    for (const OnnxValue& input : graph.inputs) {
        if (!is_read(input.name)) continue;
        if (!input.type) {
            throw unsupported("{}: input '{}' is not a tensor of numbers with a known rank; export it as one",
                              model.path().string(), input.name);
        }
        needed.push_back(input);
    }
    return needed;
}

Computation Module::call(Graph& graph, const CallOptions& options, const Arguments& arguments) const {
    if (arguments.empty()) return import_alone(graph, *this, options);

    CallOptions bound = options;
    for (const auto& [name, argument] : arguments) bound.shapes[name] = argument.shape();
    Computation called = import_alone(graph, *this, bound);
    std::unordered_map<Value, Value> replacements;
    for (const Value placeholder : called.inputs) {
        const auto argument = arguments.find(label_of(placeholder));
        if (argument != arguments.end())
            replacements[placeholder] = cast(argument->second, placeholder.dtype());
    }
    std::erase_if(called.inputs, [&](Value placeholder) { return replacements.contains(placeholder); });
    return called.with_results(substitute(called.results(), replacements));
}

std::vector<Error> Module::obstacles(const CallOptions& options) const {
    return find_obstacles(model.graph(), import_options(*this, options));
}

Module Module::with_outputs(Names names) const {
    Module other = *this;
    other.outputs = std::move(names);
    return other;
}

}  // namespace ortrain
