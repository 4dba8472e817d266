#include "onnx/set_inputs.h"

#include <algorithm>

#include "base/wording.h"

namespace ortrain {
namespace {

constexpr int opset = 15;  // of the nodes added here; Shape takes a range from then on

OnnxNode make_node(std::string op_type, Names inputs, const std::string& output,
                   decltype(OnnxNode::attributes) attributes) {
    return {output, "", std::move(op_type), opset, std::move(inputs), {output}, std::move(attributes)};
}

/// An open size is that of the same name in another input. Failing that, an input's only one is the batch.
OnnxNode size_node(const OnnxValue& input, const Dim& size, const std::string& name,
                   const std::vector<OnnxValue>& others) {
    if (size.is_constant())
        return make_node("Constant", {}, name, {{"value_ints", Extents{size.constant()}}});
    const auto taken_from = [&](const OnnxValue& other, int64_t axis) {
        return make_node("Shape", {other.name}, name, {{"start", axis}, {"end", axis + 1}});
    };
    const OnnxValue* batch = nullptr;
    for (const OnnxValue& other : others) {
        if (!other.type || other.type->shape.empty()) continue;
        const Shape& shape = other.type->shape;
        if (const auto same = std::ranges::find(shape, size); same != shape.end())
            return taken_from(other, same - shape.begin());
        if (!batch && !shape.front().is_constant()) batch = &other;
    }
    if (batch && std::ranges::count(input.type->shape, false, &Dim::is_constant) == 1)
        return taken_from(*batch, 0);
    throw bad_input("--set '{}' is {}, and no other input says what '{}' is; give it in the data", input.name,
                    *input.type, size);
}

void add_constant(const OnnxValue& input, double number, const std::vector<OnnxValue>& others,
                  std::vector<OnnxNode>& nodes) {
    const Tensor value = Tensor::scalar(input.type->dtype, number);
    if (!is_float(value.dtype()) && value.number() != number)
        throw bad_input("--set '{}' is {}, which cannot hold {}; give another number", input.name,
                        value.dtype(), number);
    if (input.type->shape.empty())
        return nodes.push_back(make_node("Constant", {}, input.name, {{"value", value}}));

    Names sizes;
    for (const Dim& size : input.type->shape) {
        sizes.push_back(fmt::format("{}/size{}", input.name, sizes.size()));
        nodes.push_back(size_node(input, size, sizes.back(), others));
    }
    const std::string shape = input.name + "/shape";
    nodes.push_back(make_node("Concat", sizes, shape, {{"axis", int64_t{0}}}));
    nodes.push_back(make_node("ConstantOfShape", {shape}, input.name, {{"value", value.reshaped({1})}}));
}

}  // namespace

void set_inputs(OnnxGraph& graph, const std::map<std::string, double>& numbers) {
    const std::vector<OnnxValue> declared = graph.inputs;
    std::erase_if(graph.inputs, [&](const OnnxValue& input) { return numbers.contains(input.name); });
    std::vector<OnnxNode> nodes;
    for (const auto& [name, number] : numbers) {
        const auto input = std::ranges::find(declared, name, &OnnxValue::name);
        if (input == declared.end() || !input->type) {
            Names known;
            for (const OnnxValue& each : declared) {
                if (each.type) known.push_back(each.name);
            }
            throw bad_input("--set names '{}', which is no input of numbers; {}", name,
                            suggestion(name, known));
        }
        add_constant(*input, number, graph.inputs, nodes);
    }
    graph.nodes.insert(graph.nodes.begin(), nodes.begin(), nodes.end());
}

}  // namespace ortrain
