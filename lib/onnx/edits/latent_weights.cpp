#include "onnx/edits/latent_weights.h"

#include <cmath>

#include "onnx/edits/layers.h"
#include "onnx/weights/roles.h"

namespace ortrain {
namespace {

/// What onnxruntime's quantizer adds to the name of a weight.
constexpr std::string_view quantized_ending = "_quantized";

bool quantizes_activations(const Dataflow& flow) {
    return std::ranges::any_of(flow.nodes(), [&](const OnnxNode* node) {
        return node->op_type == "QuantizeLinear" && has_input(*node, 0) && flow.varies(node->inputs[0]);
    });
}

/// Nothing unless the node alone reads whole bytes, with a scale for all of them or for each channel.
std::optional<LatentWeight> latent_weight_of(const OnnxNode& node, const Decoded& model,
                                             const Layers& layers) {
    if (node.op_type != "DequantizeLinear" || !has_input(node, 1) || has_flag(node, "block_size"))
        return std::nullopt;
    const std::string& name = node.inputs[0];
    const auto stored = model.graph.initializers.find(name);
    const Tensor* scales = layers.stored(node.inputs[1]);
    if (stored == model.graph.initializers.end() || !is_integer(stored->second.dtype()) || !scales ||
        model.nibbles.contains(name) || layers.flow().readers(name).size() != 1 || layers.is_output(name))
        return std::nullopt;
    const Tensor& codes = stored->second;
    const Tensor no_zeros(codes.dtype(), scales->shape());
    const Tensor* zeros = has_input(node, 2) ? layers.stored(node.inputs[2]) : &no_zeros;
    if (!zeros || zeros->size() != scales->size() || scales->size() == 0) return std::nullopt;

    LatentWeight latent{
        {name, "", Tensor(DType::F32, codes.shape())}, codes.dtype(), scales->numbers(), zeros->numbers()};
    if (!std::ranges::all_of(latent.scales, [](double scale) { return scale > 0; })) return std::nullopt;
    if (scales->size() > 1) {
        int64_t axis = attribute_or<int64_t>(node, "axis", 1);
        if (axis < 0) axis += codes.rank();
        if (axis < 0 || axis >= codes.rank() || codes.shape()[axis] != scales->size()) return std::nullopt;
        latent.stride = element_count(std::span(codes.shape()).subspan(axis + 1));
    }
    const std::span values = latent.weight.value.elements<float>();
    for (int64_t i = 0; i < codes.size(); ++i) {
        const size_t channel = i / latent.stride % latent.scales.size();
        values[i] =
            static_cast<float>((codes.number(i) - latent.zero_points[channel]) * latent.scales[channel]);
    }
    if (name.ends_with(quantized_ending))
        latent.weight.recovered_name = name.substr(0, name.size() - quantized_ending.size());
    latent.weight.reason = "a quantized weight";
    return latent;
}

}  // namespace

Tensor LatentWeight::quantized(const Tensor& values) const {
    const double range = std::exp2(8 * size_of(stored_type));
    const double lowest = is_unsigned(stored_type) ? 0 : -range / 2;
    Tensor codes(stored_type, values.shape());
    for (int64_t i = 0; i < codes.size(); ++i) {
        const size_t channel = i / stride % scales.size();
        const float steps = static_cast<float>(values.number(i)) / static_cast<float>(scales[channel]);
        codes.set_number(
            i, std::clamp(std::nearbyint(steps) + zero_points[channel], lowest, lowest + range - 1));
    }
    return codes;
}

std::vector<LatentWeight> find_latent_weights(const Decoded& model) {
    const Layers layers(model.graph);
    if (!quantizes_activations(layers.flow())) return {};
    std::vector<LatentWeight> latent;
    for (const OnnxNode& node : model.graph.nodes) {
        if (auto found = latent_weight_of(node, model, layers)) latent.push_back(*std::move(found));
    }

    // Masks and tables are quantized too, and are told from parameters as floats are.
    Decoded view = model;
    add_to_graph(latent, view.graph);
    std::set<std::string> parameters;
    for (const Judged& tensor : judge_tensors(view, {}, false)) {
        if (tensor.weight.role == Weight::Role::Parameter) parameters.insert(tensor.weight.name);
    }
    std::erase_if(latent, [&](const LatentWeight& each) { return !parameters.contains(each.weight.name); });
    return latent;
}

void add_to_graph(const std::vector<LatentWeight>& latent, OnnxGraph& graph) {
    std::map<std::string_view, DType> types;
    for (const LatentWeight& each : latent) {
        graph.initializers[each.weight.name] = each.weight.value;
        types[each.weight.name] = each.stored_type;
    }
    std::vector<OnnxNode> nodes;
    for (OnnxNode& node : graph.nodes) {
        if (const auto type = has_input(node, 0) ? types.find(node.inputs[0]) : types.end();
            type != types.end()) {
            const std::string codes = node.inputs[0] + "/QuantizeLinear";
            nodes.push_back({codes,
                             node.domain,
                             "QuantizeLinear",
                             node.opset,
                             node.inputs,
                             {codes},
                             {{"axis", attribute_or<int64_t>(node, "axis", 1)},
                              {"output_dtype", int64_t{to_onnx_type(type->second)}},
                              {"precision", int64_t{to_onnx_type(DType::F32)}}}});
            node.inputs[0] = codes;
        }
        nodes.push_back(std::move(node));
    }
    graph.nodes = std::move(nodes);
}

}  // namespace ortrain
