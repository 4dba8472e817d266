#include "onnx/weights/biases.h"

#include <algorithm>

namespace ortrain {
namespace {

/// Exporters put no more nodes than this between a layer and its bias, or a weight and its layer.
constexpr int longest_detour = 8;

bool is_convolution(const OnnxNode& node) {
    return is_one_of(node, {"Conv", "ConvTranspose", "FusedConv", "NhwcConv"});
}

}  // namespace

LinearLayers::LinearLayers(const Dataflow& flow) : flow_(flow) {
    for (const Dataflow::Stored& stored : flow.stored()) stored_[stored.name] = &stored.value;
}

bool LinearLayers::is_weight(const OnnxNode& node, size_t slot) const {
    return slot < node.inputs.size() && !node.inputs[slot].empty() && !flow_.varies(node.inputs[slot]);
}

bool LinearLayers::is_layer(const OnnxNode& node) const {
    const bool has_bias = node.inputs.size() > 2 && !node.inputs[2].empty();
    const bool multiplies =
        is_one_of(node, {"MatMul", "FusedMatMul", "Einsum", "Gemm"}) || is_convolution(node);
    return multiplies && !has_bias && (is_weight(node, 0) || is_weight(node, 1));
}

const OnnxNode* LinearLayers::without_bias_behind(std::string_view value) const {
    bool was_summed = false;
    for (int step = 0; step < longest_detour; ++step) {
        const OnnxNode* node = flow_.producer(value);
        if (!node || node->inputs.empty()) break;
        if (is_layer(*node)) return node;
        const bool has_weight = is_weight(*node, 0) || is_weight(*node, 1);
        if (was_summed && node->op_type == "Mul" && has_weight) return node;  // a dot product, spelled out
        const bool pools = is_one_of(*node, {"ReduceSum", "ReduceMean", "GlobalAveragePool"});
        const bool joins = node->op_type == "Add" && !has_weight;
        if (!pools && !joins && !rearranges(*node, 0)) break;
        was_summed = node->op_type == "ReduceSum";
        value = node->inputs[0];
    }
    return nullptr;
}

bool LinearLayers::has_one_output(const OnnxNode& layer) const {
    if (layer.inputs.size() < 2) return false;
    std::string_view weight = layer.inputs[is_weight(layer, 1) ? 1 : 0];
    bool is_transposed = !is_weight(layer, 1);
    for (int step = 0; step < longest_detour && !stored_.contains(weight); ++step) {
        const OnnxNode* node = flow_.producer(weight);
        if (!node || node->inputs.empty() || !rearranges(*node, 0)) return false;
        is_transposed ^= node->op_type == "Transpose";
        weight = node->inputs[0];
    }
    if (!stored_.contains(weight)) return false;
    const Extents& shape = stored_.at(weight)->shape();
    if (shape.size() < 2) return shape.size() == 1;
    if (is_convolution(layer)) return shape[layer.op_type == "ConvTranspose" ? 1 : 0] == 1;
    if (is_one_of(layer, {"Einsum", "Mul"})) return std::ranges::count(shape, 1) + 1 >= std::ssize(shape);
    if (const auto flag = layer.attributes.find("transB"); flag != layer.attributes.end()) {
        const auto* is_set = std::get_if<int64_t>(&flag->second);
        is_transposed ^= is_set && *is_set != 0;
    }
    return shape[shape.size() - (is_transposed ? 2 : 1)] == 1;
}

}  // namespace ortrain
