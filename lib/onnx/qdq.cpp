#include "onnx/qdq.h"

#include <algorithm>
#include <array>
#include <utility>
#include "base/wording.h"

namespace ortrain {
namespace {

using Attributes = decltype(OnnxNode::attributes);

constexpr std::string_view microsoft = "com.microsoft";

/// Writes the nodes that stand for one. Numbers are the positions of that node's inputs, and an input that is
/// left out stays so.
class Speller {
public:
    Speller(const OnnxNode& node, int opset) : attributes(node.attributes), node_(node), opset_(opset) {}

    size_t input_count() const { return node_.inputs.size(); }
    std::string input(size_t slot) const { return slot < input_count() ? node_.inputs[slot] : ""; }

    /// Takes an attribute away from the float operator.
    int64_t take(const std::string& name, int64_t fallback) {
        const auto taken = attributes.extract(name);
        const int64_t* value = taken ? std::get_if<int64_t>(&taken.mapped()) : nullptr;
        return value ? *value : fallback;
    }

    std::string add(std::string op_type, Names inputs, Attributes own = {}, std::string_view domain = "") {
        while (!inputs.empty() && inputs.back().empty()) inputs.pop_back();
        const std::string result = fmt::format("{}/{}_{}", node_.outputs[0], op_type, nodes.size());
        nodes.push_back({result,
                         std::string(domain),
                         std::move(op_type),
                         domain.empty() ? opset_ : 1,
                         std::move(inputs),
                         {result},
                         std::move(own)});
        return result;
    }

    /// The float operator.
    std::string apply(std::string op_type, Names inputs, std::string_view domain = "") {
        if (take("channels_last", 0) != 0) attributes["channels_last"] = int64_t{1};  // for import to refuse
        std::string result = add(std::move(op_type), std::move(inputs), attributes, domain);
        nodes.back().name = node_.name;
        nodes.back().metadata = node_.metadata;
        return result;
    }

    /// With an axis, there may be a scale for each index along it.
    std::string dequantize(Names operands, std::optional<int64_t> axis = {}) {
        constexpr int has_axis_since = 13;
        if (operands[0].empty()) return "";
        if (!axis) return add("DequantizeLinear", std::move(operands));
        return add("DequantizeLinear", std::move(operands), {{"axis", *axis}},
                   opset_ < has_axis_since ? microsoft : "");
    }

    std::string dequantize(size_t codes, size_t scale, size_t zero, std::optional<int64_t> axis = {}) {
        return dequantize({input(codes), input(scale), input(zero)}, axis);
    }

    /// An input that its scale and its zero point follow.
    std::string operand(size_t slot, std::optional<int64_t> axis = {}) {
        return dequantize(slot, slot + 1, slot + 2, axis);
    }

    /// An int32 bias has the scale of the products that it is added to.
    std::string bias(size_t slot) {
        if (input(slot).empty()) return "";
        return dequantize({input(slot), add("Mul", {input(1), input(4)})}, -1);
    }

    void add_bias(const std::string& y, size_t slot) {
        if (!input(slot).empty()) add("Add", {y, input(slot)});
    }

    /// Without a scale the result stays float. Without a zero point it has the type of the first input.
    void quantize(const std::string& y, size_t scale) {
        if (input(scale).empty()) return;
        std::string zero = input(scale + 1);
        if (zero.empty())
            zero = add("CastLike", {add("Constant", {}, {{"value_int", int64_t{0}}}), input(0)});
        add("QuantizeLinear", {y, input(scale), zero});
    }

    Attributes attributes;  ///< of the float operator
    std::vector<OnnxNode> nodes;

private:
    const OnnxNode& node_;
    int opset_;
};

void unary(Speller& s, const char* op_type) { s.quantize(s.apply(op_type, {s.operand(0)}), 3); }
void binary(Speller& s, const char* op_type) {
    s.quantize(s.apply(op_type, {s.operand(0), s.operand(3)}), 6);
}
void matmul(Speller& s) { s.quantize(s.apply("MatMul", {s.operand(0, -2), s.operand(3, -1)}), 6); }
void conv(Speller& s) { s.quantize(s.apply("Conv", {s.operand(0), s.operand(3, 0), s.bias(8)}), 6); }
void choose(Speller& s) { s.quantize(s.apply("Where", {s.input(0), s.operand(1), s.operand(4)}), 7); }

void gemm(Speller& s) {
    const int64_t by_rows = s.take("transB", 0);
    s.attributes["transB"] = by_rows;
    if (s.attributes.contains("alpha")) s.attributes["beta"] = s.attributes["alpha"];
    s.quantize(s.apply("Gemm", {s.operand(0), s.operand(3, by_rows != 0 ? 0 : 1), s.bias(6)}), 7);
}

void softmax(Speller& s) {
    const int64_t opset = s.take("opset", 13);
    s.attributes.try_emplace("axis", int64_t{-1});
    const std::string y = s.apply("Softmax", {s.operand(0)});
    s.nodes.back().opset = opset < 13 ? 11 : 13;
    s.quantize(y, 3);
}

void concat(Speller& s) {
    Names parts;
    for (size_t slot = 2; slot < s.input_count(); slot += 3) parts.push_back(s.operand(slot));
    s.quantize(s.apply("Concat", parts), 0);
}

void matmul_to_float(Speller& s) {
    s.add_bias(s.apply("MatMul", {s.dequantize(0, 2, 4), s.dequantize(1, 3, 5, -1)}), 6);
}

void dynamic_matmul(Speller& s) {
    const std::string codes = s.add("DynamicQuantizeLinear", {s.input(0)});
    const Names quantized = s.nodes.back().outputs = {codes, codes + "/scale", codes + "/zero_point"};
    s.add_bias(s.apply("MatMul", {s.dequantize(quantized), s.operand(1, -1)}), 4);
}

void attention(Speller& s) {
    s.apply("Attention",
            {s.dequantize(0, 3, 6), s.dequantize(1, 4, 7, -1), s.input(2), s.input(5), s.input(8)},
            microsoft);
}

void embeddings(Speller& s) {
    Names inputs{s.input(0), s.input(1)};
    for (size_t slot = 2; slot < 7; ++slot) inputs.push_back(s.dequantize(slot, slot + 6, slot + 11));
    inputs.push_back(s.input(7));
    s.apply("EmbedLayerNormalization", inputs, microsoft);
}

struct Spelling {
    std::string_view domain;
    std::string_view op_type;
    void (*spell)(Speller&);
};

constexpr auto spellings = std::to_array<Spelling>({
    {"", "QLinearMatMul", matmul},
    {"", "QLinearConv", conv},
    {microsoft, "QGemm", gemm},
    {microsoft, "QLinearAdd", [](Speller& s) { binary(s, "Add"); }},
    {microsoft, "QLinearMul", [](Speller& s) { binary(s, "Mul"); }},
    {microsoft, "QLinearSigmoid", [](Speller& s) { unary(s, "Sigmoid"); }},
    {microsoft, "QLinearLeakyRelu", [](Speller& s) { unary(s, "LeakyRelu"); }},
    {microsoft, "QLinearAveragePool", [](Speller& s) { unary(s, "AveragePool"); }},
    {microsoft, "QLinearGlobalAveragePool", [](Speller& s) { unary(s, "GlobalAveragePool"); }},
    {microsoft, "QLinearSoftmax", softmax},
    {microsoft, "QLinearConcat", concat},
    {microsoft, "QLinearWhere", choose},
    {microsoft, "MatMulIntegerToFloat", matmul_to_float},
    {microsoft, "DynamicQuantizeMatMul", dynamic_matmul},
    {microsoft, "QAttention", attention},
    {microsoft, "QEmbedLayerNormalization", embeddings},
});

}  // namespace

std::vector<OnnxNode> as_qdq(const OnnxNode& node, int opset) {
    const auto* spelling = std::ranges::find(spellings, node.op_type, &Spelling::op_type);
    if (spelling == spellings.end() || spelling->domain != node.domain || node.outputs.empty()) return {};
    Speller speller(node, opset);
    spelling->spell(speller);
    speller.nodes.back().outputs = node.outputs;
    return std::move(speller.nodes);
}

std::vector<OperatorName> qdq_operators() {
    std::vector<OperatorName> names;
    for (const Spelling& spelling : spellings) names.push_back({spelling.domain, spelling.op_type});
    return names;
}

}  // namespace ortrain
