#include "onnx/weights/uses.h"

#include <map>

#include "onnx/weights/biases.h"

namespace ortrain {
namespace {

/// What an operator takes at this input. Domains are ignored, since optimizers mix them up.
uint32_t use_of_slot(const OnnxNode& node, size_t slot) {
    // A letter an input: Layer, Factor, Affine, Prelu's slope, Table, Operand, Initial state, Statistic,
    // Mask or bias of attention's scores.
    static const std::map<std::string_view, std::string_view> slots{
        {"Conv", ".LL"},
        {"ConvTranspose", ".LL"},
        {"DeformConv", ".L.L"},
        {"CausalConvWithState", ".LLI"},
        {"FusedConv", ".LLO"},
        {"NhwcConv", ".LL"},
        {"MatMul", "FF"},
        {"FusedMatMul", "FF"},
        {"Einsum", "FFFF"},
        {"Gemm", "FFL"},
        {"FusedGemm", "FFL"},
        {"GemmFastGelu", "FFL"},
        {"MatMulNBits", ".....L"},
        {"DynamicQuantizeMatMul", "....L"},
        {"MatMulIntegerToFloat", "......L"},
        {"MoE", "..LLLLLL"},
        {"QMoE", "....L..L..L"},
        {"GroupedMatMul", "FF.L"},
        {"LinearClassifier", ".LL"},
        {"LinearRegressor", ".LL"},
        {"DynamicQuantizeLSTM", "...L.IIL"},
        {"RNN", ".LLL.I"},
        {"GRU", ".LLL.I"},
        {"LSTM", ".LLL.IIL"},
        {"PRelu", ".P"},
        {"BatchNormalization", ".AASS"},
        {"InstanceNormalization", ".AA"},
        {"GroupNormalization", ".AA"},
        {"GroupNorm", ".AA"},
        {"LayerNormalization", ".AA"},
        {"RMSNormalization", ".A"},
        {"SimplifiedLayerNormalization", ".A"},
        {"SkipLayerNormalization", "OOAAL"},
        {"SkipSimplifiedLayerNormalization", "OOAL"},
        {"EmbedLayerNormalization", "..TTTAA"},
        {"Attention", "LLLM.M"},
        {"FlexAttention", "LLL"},
        {"LinearAttention", "LLLI"},
        {"GroupQueryAttention", "LLL.......ML"},
        {"QAttention", "..L"},
        {"MultiHeadAttention", "LLLL.M"},
        {"BiasAdd", ".LO"},
        {"BiasDropout", ".LO"},
        {"BiasGelu", ".L"},
        {"BiasSplitGelu", ".L"},
        {"FastGelu", ".L"},
    };
    const auto found = slots.find(node.op_type);
    switch (found != slots.end() && slot < found->second.size() ? found->second[slot] : '.') {
        case 'L': return Use::Layer;
        case 'F': return Use::Factor;
        case 'A': return Use::Affine;
        case 'P': return Use::Slope;
        case 'T': return Use::Table;
        case 'O': return Use::Operand;
        case 'I': return Use::State;
        case 'S': return Use::Statistic;
        case 'M': return Use::Operand | Use::ScoreOffset;
        default: return 0;
    }
}

/// Whether nothing smooth in the operator's input comes out of it, or it makes a table of sinusoids.
bool ends_the_trail(const OnnxNode& node) {
    if (const auto to = node.attributes.find("to"); node.op_type == "Cast" && to != node.attributes.end()) {
        const auto* type = std::get_if<int64_t>(&to->second);
        return !type || std::ranges::none_of(std::array{DType::F32, DType::F64, DType::F16, DType::BF16},
                                             [&](DType dtype) { return to_onnx_type(dtype) == *type; });
    }
    return is_one_of(node, {"Shape",
                            "Size",
                            "Range",
                            "ConstantOfShape",
                            "EyeLike",
                            "OneHot",
                            "NonZero",
                            "ArgMax",
                            "ArgMin",
                            "Equal",
                            "Less",
                            "LessOrEqual",
                            "Greater",
                            "GreaterOrEqual",
                            "IsNaN",
                            "IsInf",
                            "Floor",
                            "Ceil",
                            "Round",
                            "Sign",
                            "Sin",
                            "Cos",
                            "RandomNormalLike",
                            "RandomUniformLike"});
}

bool is_elementwise(const OnnxNode& node, size_t slot) {
    return is_one_of(node, {"Add", "Sub", "Mul", "Div", "Sum", "Mean"}) ||
           (node.op_type == "Where" && slot > 0);
}

/// The operators that a value soon runs into. A set of bits.
struct Ahead {
    enum : uint32_t { Sine = 1, Cosine = 2, Softmax = 4, Convolution = 8, MatMul = 16 };
};

/// One pass from the outputs back, so that a value's uses are known before those of what it is made from.
class UseAnalysis {
public:
    explicit UseAnalysis(const Dataflow& flow) : flow_(flow), layers_(flow) {}

    std::unordered_map<std::string_view, uint32_t> run() && {
        for (auto each = flow_.nodes().rbegin(); each != flow_.nodes().rend(); ++each) {
            const OnnxNode& node = **each;
            Results results;
            for (const std::string& output : node.outputs) {
                if (output.empty()) continue;
                results = {results.uses | uses_[output], results.ahead | ahead_[output],
                           results.vary || flow_.varies(output)};
            }
            for (size_t slot = 0; slot < node.inputs.size(); ++slot) {
                const std::string& input = node.inputs[slot];
                ahead_[input] |= look_ahead(node, slot, results.ahead);
                if (!flow_.varies(input)) uses_[input] |= use(node, slot, results);
            }
            for (const OnnxGraph* branch : subgraphs_of(node)) {
                for (const OnnxValue& output : branch->outputs) uses_[output.name] |= results.uses;
            }
        }
        return std::move(uses_);
    }

private:
    struct Results {
        uint32_t uses = 0;
        uint32_t ahead = 0;
        bool vary = false;
    };

    static uint32_t look_ahead(const OnnxNode& node, size_t slot, uint32_t beyond) {
        if (node.op_type == "Sin") return Ahead::Sine;
        if (node.op_type == "Cos") return Ahead::Cosine;
        if (node.op_type == "Softmax") return Ahead::Softmax;
        if (is_one_of(node, {"Conv", "FusedConv", "NhwcConv"})) return Ahead::Convolution;
        if (use_of_slot(node, slot) == Use::Factor || is_one_of(node, {"RNN", "GRU", "LSTM"}))
            return Ahead::MatMul;
        if (rearranges(node, slot)) return beyond;
        return is_elementwise(node, slot) ? beyond & ~(Ahead::Sine | Ahead::Cosine) : 0;
    }

    uint32_t use(const OnnxNode& node, size_t slot, const Results& results) const {
        if (ends_the_trail(node)) return 0;
        // A layer may well feed a sine, but only angles feed both a sine and a cosine.
        const bool makes_angles = (results.ahead & Ahead::Sine) && (results.ahead & Ahead::Cosine);
        if (makes_angles && is_one_of(node, {"MatMul", "Einsum", "Mul", "Div"})) return Use::Frequency;
        if (node.op_type == "Gemm" && slot == 2 && layers_.has_one_output(node))
            return Use::Layer | Use::LoneBias;
        if (const uint32_t use = use_of_slot(node, slot))
            return spells_group_norm(node) ? Use::GroupFiller : use;
        if (is_one_of(node, {"Scan", "Loop"})) return Use::State;
        return results.vary ? use_on_activations(node, slot, results.ahead)
                            : use_in_preparation(node, slot, results.uses);
    }

    /// The node works on stored values and shapes alone, so what counts is what becomes of its results.
    static uint32_t use_in_preparation(const OnnxNode& node, size_t slot, uint32_t uses) {
        if (rearranges(node, slot)) return uses;
        if (node.op_type == "Where" ? slot == 0 : slot > 0 && !is_elementwise(node, slot)) return 0;
        constexpr uint32_t weights =
            Use::Layer | Use::Factor | Use::Affine | Use::Slope | Use::Bias | Use::Table;
        return (uses & ~weights) | (uses & weights ? uint32_t{Use::Operand} : 0);
    }

    uint32_t use_on_activations(const OnnxNode& node, size_t slot, uint32_t ahead) const {
        if (slot == 0 && is_one_of(node, {"Gather", "GatherElements", "GatherND"})) return Use::Table;
        if (node.op_type == "Concat") return Use::Operand;
        if (!is_elementwise(node, slot)) return 0;
        if (node.inputs.size() != 2) return Use::Operand;

        const std::string& other = node.inputs[1 - slot];
        if (const OnnxNode* source = flow_.producer(other);
            source && source->op_type == "DynamicQuantizeLinear")
            return 0;  // the scale of a weight, times that of the activations
        if (flow_.is_raw_input(other) && scales_input(node, flow_.producer(other), ahead))
            return Use::InputScaling;
        const OnnxNode* layer = layers_.without_bias_behind(other);
        const bool shifts = is_one_of(node, {"Add", "Sum"}) || (node.op_type == "Sub" && slot == 1);
        if (layer && shifts && layers_.has_one_output(*layer)) return Use::Bias | Use::LoneBias;
        if (node.op_type != "Add") return Use::Operand;
        if (layer) return layer == flow_.producer(other) ? Use::Bias : Use::Bias | Use::Operand;
        return ahead & Ahead::Softmax ? Use::Operand | Use::ScoreOffset : Use::Operand;
    }

    /// Pixels are prepared in every way. Other features are centred and then scaled: x * w + b may be a
    /// layer.
    static bool scales_input(const OnnxNode& node, const OnnxNode* before, uint32_t ahead) {
        if (ahead & Ahead::Convolution) return true;
        const bool was_centred = before && before->op_type == "Sub";
        return (ahead & Ahead::MatMul) &&
               (is_one_of(node, {"Sub", "Div"}) || (node.op_type == "Mul" && was_centred));
    }

    bool spells_group_norm(const OnnxNode& node) const {
        if (node.op_type != "InstanceNormalization") return false;
        const OnnxNode* before = flow_.producer(node.inputs[0]);
        const auto reshapes = [](const Dataflow::Reader& reader) {
            return reader.node->op_type == "Reshape";
        };
        return before && before->op_type == "Reshape" &&
               std::ranges::any_of(flow_.readers(result_of(node)), reshapes);
    }

    const Dataflow& flow_;
    LinearLayers layers_;
    std::unordered_map<std::string_view, uint32_t> uses_;
    std::unordered_map<std::string_view, uint32_t> ahead_;
};

}  // namespace

std::unordered_map<std::string_view, uint32_t> find_uses(const Dataflow& flow) {
    return UseAnalysis(flow).run();
}

}  // namespace ortrain
