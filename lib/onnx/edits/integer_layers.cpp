#include "onnx/edits/integer_layers.h"

#include "onnx/edits/layers.h"
#include "onnx/qdq.h"

namespace ortrain {
namespace {

/// The node of that type that makes the value for one reader alone, or null.
const OnnxNode* sole_source(const Layers& layers, const std::string& value, std::string_view op_type) {
    const OnnxNode* node = layers.flow().producer(value);
    const bool is_private = layers.flow().readers(value).size() == 1 && !layers.is_output(value);
    return node && node->op_type == op_type && is_private ? node : nullptr;
}

/// Dynamic quantization spells a layer as Cast(MatMulInteger(x, w)) * (x_scale * w_scale). Given the last of
/// those nodes, this is all of them as one, and `inner` learns the values between them.
std::optional<OnnxNode> fused_dynamic_layer(const OnnxNode& last, const Layers& layers,
                                            std::vector<std::string>& inner) {
    if (last.op_type != "Mul" || last.inputs.size() != 2) return std::nullopt;
    const OnnxNode* cast = sole_source(layers, last.inputs[0], "Cast");
    const OnnxNode* scales = layers.flow().producer(last.inputs[1]);
    if (!cast || !has_input(*cast, 0) || !scales || scales->op_type != "Mul" || scales->inputs.size() != 2)
        return std::nullopt;
    const OnnxNode* conv = sole_source(layers, cast->inputs[0], "ConvInteger");
    const OnnxNode* layer = conv ? conv : sole_source(layers, cast->inputs[0], "MatMulInteger");
    const Tensor* weight_scale = layers.stored(scales->inputs[1]);
    if (!layer || !weight_scale || weight_scale->rank() > 1 || (conv && weight_scale->size() > 1))
        return std::nullopt;

    inner = {cast->inputs[0], last.inputs[0]};
    if (sole_source(layers, last.inputs[1], "Mul")) inner.push_back(last.inputs[1]);
    OnnxNode fused = *layer;
    std::vector<std::string> in = layer->inputs;
    in.resize(4);
    fused.outputs = last.outputs;
    fused.domain = conv ? "" : "com.microsoft";
    fused.op_type = conv ? "QLinearConv" : "MatMulIntegerToFloat";
    fused.inputs = conv ? std::vector{in[0], scales->inputs[0], in[2], in[1], scales->inputs[1], in[3]}
                        : std::vector{in[0], in[1], scales->inputs[0], scales->inputs[1], in[2], in[3]};
    return fused;
}

/// A vector of them is for the columns of the result, so no DequantizeLinear of the activations can apply it.
bool has_many_input_scales(const OnnxNode& node, const Layers& layers) {
    const Tensor* scales = node.op_type == "MatMulIntegerToFloat" && has_input(node, 2)
                               ? layers.stored(node.inputs[2])
                               : nullptr;
    return scales && scales->size() > 1;
}

}  // namespace

IntegerLayers::IntegerLayers(const Decoded& model) : view_(model) {
    const Layers layers(model.graph);
    Patch all;
    for (const OnnxNode* node : layers.flow().nodes()) {
        Rewrite rewrite;
        const std::optional<OnnxNode> fused = fused_dynamic_layer(*node, layers, rewrite.unused);
        const OnnxNode& whole = fused ? *fused : *node;
        rewrite.nodes = as_qdq(whole, model.opset);
        if (rewrite.nodes.empty() || has_many_input_scales(whole, layers)) continue;
        all.replacements[node->outputs[0]] = rewrite.nodes;
        for (const std::string& value : rewrite.unused) all.replacements[value] = {};
        rewrites_[node->outputs[0]] = std::move(rewrite);
    }
    if (!rewrites_.empty()) add_to_graph(all, view_.graph);
}

Patch IntegerLayers::needed_by(const Patch& edit) const {
    const auto is_edited = [&](const OnnxNode& node) { return edit.replacements.contains(result_of(node)); };
    Patch patch;
    for (const auto& [result, rewrite] : rewrites_) {
        if (std::ranges::none_of(rewrite.nodes, is_edited)) continue;
        patch.replacements[result] = rewrite.nodes;
        patch.unused.insert(rewrite.unused.begin(), rewrite.unused.end());
    }
    return patch;
}

}  // namespace ortrain
