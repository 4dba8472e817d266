#include "onnx/edits/head.h"

#include "onnx/edits/head_design.h"
#include "onnx/edits/yolo_head.h"

namespace ortrain {

const OnnxValue* find_value(const std::vector<OnnxValue>& values, std::string_view name) {
    const auto found = std::ranges::find(values, name, &OnnxValue::name);
    return found == values.end() ? nullptr : &*found;
}

std::optional<Type> declared_type(const OnnxGraph& graph, const std::string& output) {
    const OnnxValue* declared = find_value(graph.outputs, output);
    return declared ? declared->type : std::nullopt;
}

Type inferred_type(const OnnxGraph& source, const HeadOptions& options) {
    Graph graph;
    try {
        const Computation imported =
            import_graph(graph, source, {.wanted = {options.target}, .evaluate = options.evaluate});
        return imported.outputs.front().value.type();
    } catch (const Error& error) {
        throw error.within(fmt::format("--new-head needs the shape of '{}'", options.target));
    }
}

void find_unused(const OnnxGraph& graph, Patch& patch) {
    OnnxGraph patched = graph;
    add_to_graph(patch, patched);
    const std::set<std::string> needed = needed_values(patched, patch.outputs);
    std::set<std::string> unused = needed_values(graph, graph.outputs);
    unused.insert(patch.reshaped.begin(), patch.reshaped.end());
    std::erase_if(unused, [&](const std::string& value) {
        return needed.contains(value) || find_value(graph.inputs, value);
    });
    patch.unused = dependent_values(patched, std::move(unused));
}

HeadEdit design_head(const Decoded& model, const HeadOptions& options) {
    if (options.pooling != HeadOptions::Pooling::None) return add_head(model, options);
    return YoloHead::behind(model.graph, options.target) ? replace_yolo_classes(model, options)
                                                         : replace_head(model, options);
}

}  // namespace ortrain
