#include "onnx/edits/layers.h"

#include "onnx/weights/names.h"

namespace ortrain {
namespace {

constexpr int longest_trail = 16;
constexpr std::string_view weight_ending = ".weight";

std::optional<Tensor> constant_of(const OnnxNode& node) {
    if (node.op_type != "Constant" || node.attributes.size() != 1) return std::nullopt;
    const Attribute& value = node.attributes.begin()->second;
    if (const auto* tensor = std::get_if<Tensor>(&value)) return *tensor;
    if (const auto* list = std::get_if<Extents>(&value)) return Tensor::of({std::ssize(*list)}, *list);
    if (const auto* number = std::get_if<int64_t>(&value)) return Tensor::of({}, Extents{*number});
    return std::nullopt;
}

/// The float type that an attribute names.
std::optional<DType> float_type(const OnnxNode& node, std::string_view attribute) {
    for (const DType dtype : {DType::F32, DType::F64, DType::F16, DType::BF16}) {
        if (attribute_or<int64_t>(node, attribute, 0) == to_onnx_type(dtype)) return dtype;
    }
    return std::nullopt;
}

bool names_a_weight(const std::string& name) {
    return name.ends_with(weight_ending) && is_attribute_path(name);
}

}  // namespace

Layers::Layers(const OnnxGraph& graph) : flow_(graph) {
    add(graph);
    for (const Dataflow::Stored& each : flow_.stored()) stored_.emplace(each.name, each.value);
}

void Layers::add(const OnnxGraph& graph) {
    for (const auto& [name, value] : graph.initializers) stored_.emplace(name, value);
    for (const OnnxValue& output : graph.outputs) outputs_.insert(output.name);
    for (const OnnxNode& node : graph.nodes) {
        if (const std::optional<Tensor> value = constant_of(node)) stored_.emplace(result_of(node), *value);
        for (const OnnxGraph* subgraph : subgraphs_of(node)) add(*subgraph);
    }
}

const Tensor* Layers::stored(std::string_view value) const {
    const auto found = stored_.find(value);
    return found == stored_.end() ? nullptr : &found->second;
}

std::optional<Trail> Layers::trace(const std::string& value) const { return trace(value, longest_trail); }

std::optional<Trail> Layers::trace(const std::string& value, int steps_left) const {
    std::optional<Trail> trail;
    if (const Tensor* tensor = stored(value)) {
        trail = {.stored = *tensor, .dtype = tensor->dtype(), .quantized = !is_float(tensor->dtype())};
    } else {
        const OnnxNode* node = flow_.producer(value);
        if (!node || !has_input(*node, 0) || flow_.varies(value) || steps_left == 0) return std::nullopt;
        trail = trace(node->inputs[0], steps_left - 1);
        if (!trail || !pass(*node, *trail, steps_left - 1)) return std::nullopt;
    }
    trail->values.push_back(value);
    trail->shared |= flow_.readers(value).size() > 1 || is_output(value);
    return trail;
}

/// Takes the trail through a node, unless that does more than prepare a weight.
bool Layers::pass(const OnnxNode& node, Trail& trail, int steps_left) const {
    if (node.op_type == "Transpose") {
        trail.transposed ^= attribute_or<Extents>(node, "perm", {}) != Extents{0, 1};
        return trail.stored.rank() == 2;
    }
    if (node.op_type == "Cast") {
        const std::optional<DType> dtype = float_type(node, "to");
        trail.dtype = dtype.value_or(trail.dtype);
        return dtype.has_value();
    }
    if (is_one_of(node, {"QuantizeLinear", "DequantizeLinear"}) && has_input(node, 1)) {
        const std::optional<Trail> scale = trace(node.inputs[1], steps_left / 2);
        if (!scale) return false;
        trail.quantized = true;
        trail.dtype = float_type(node, "output_dtype").value_or(scale->dtype);
        return true;
    }
    return node.op_type == "Identity";
}

std::optional<Layer> Layers::as_product(const OnnxNode& node) const {
    if (!has_input(node, 0) || !has_input(node, 1) || result_of(node).empty()) return std::nullopt;
    if (has_packed_weight(node)) return as_packed_product(node);
    if (!is_one_of(node, {"MatMul", "Gemm", "FusedMatMul", "FusedGemm"})) return std::nullopt;
    const size_t slot = flow_.varies(node.inputs[0]) ? 1 : 0;
    const std::optional<Trail> weight = trace(node.inputs[slot]);
    if (!weight || !flow_.varies(node.inputs[1 - slot]) || weight->stored.rank() != 2 ||
        weight->stored.size() == 0 || !is_float(weight->dtype))
        return std::nullopt;

    const bool is_flipped = weight->transposed != has_flag(node, slot == 0 ? "transA" : "transB");
    const bool by_rows = is_flipped == (slot == 1);
    const Extents& shape = weight->stored.shape();
    return Layer{&node, slot, *weight, by_rows, shape[by_rows ? 1 : 0], shape[by_rows ? 0 : 1]};
}

std::optional<Layer> Layers::as_packed_product(const OnnxNode& node) const {
    std::optional<Trail> weight = trace(node.inputs[1]);
    const std::optional<Trail> scales = has_input(node, 2) ? trace(node.inputs[2]) : std::nullopt;
    const auto inputs = attribute_or<int64_t>(node, "K", 0);
    const auto outputs = attribute_or<int64_t>(node, "N", 0);
    if (!weight || !scales || inputs <= 0 || outputs <= 0 || attribute_or<int64_t>(node, "transB", 1) == 0)
        return std::nullopt;
    weight->dtype = scales->dtype;
    return Layer{&node, 1, *weight, true, inputs, outputs};
}

std::optional<Layer> Layers::as_convolution(const OnnxNode& node) const {
    if (!is_one_of(node, {"Conv", "FusedConv"}) || !has_input(node, 1) || has_input(node, 3) ||
        attribute_or<int64_t>(node, "group", 1) != 1)
        return std::nullopt;
    const std::optional<Trail> weight = trace(node.inputs[1]);
    if (!weight || weight->stored.rank() < 3 || weight->stored.size() == 0) return std::nullopt;
    const int64_t outputs = weight->stored.shape().front();
    return Layer{&node, 1, *weight, true, weight->stored.size() / outputs, outputs};
}

std::optional<Layer> Layers::as_layer(const OnnxNode& node) const {
    const std::optional<Layer> product = as_product(node);
    return product ? product : as_convolution(node);
}

std::vector<std::string> Layers::tail_of(const std::string& value) const {
    const auto varies = [&](const std::string& input) { return flow_.varies(input); };
    std::vector<std::string> tail;
    std::string next = value;
    while (const OnnxNode* node = flow_.producer(next)) {
        tail.push_back(next);
        if (as_layer(*node) || std::ranges::count_if(node->inputs, varies) != 1) break;
        next = *std::ranges::find_if(node->inputs, varies);
    }
    return tail;
}

std::string Layers::weight_name(const Layer& layer) const {
    const std::vector<std::string>& values = layer.weight.values;
    const auto named = std::find_if(values.rbegin(), values.rend(), names_a_weight);
    // A shared weight may be named after another of its readers, as a tied embedding is.
    const bool is_own = named != values.rend() && !(layer.weight.shared && *named == values.front());
    if (is_own) return *named;
    const std::string recovered = name_by_reader({layer.node, layer.slot}, flow_);
    return recovered.empty() && named != values.rend() ? *named : recovered;
}

std::string Layers::module_name(const Layer& layer) const {
    const std::string name = weight_name(layer);
    return name.ends_with(weight_ending) ? name.substr(0, name.size() - weight_ending.size()) : "";
}

}  // namespace ortrain
