#include "onnx/weights/names.h"

namespace ortrain {
namespace {

using Reader = Dataflow::Reader;
constexpr size_t npos = std::string_view::npos;

/// "onnx::MatMul_123", "val_145", "237", or an untied "fc.bias.copy2".
bool is_made_up(std::string_view name) {
    const std::string_view stem = name.substr(0, name.find_last_not_of("0123456789") + 1);
    if (stem.size() == name.size()) return false;
    return stem.empty() || stem.ends_with(".copy") || (stem.ends_with('_') && stem.find('.') == npos);
}

/// The first node that does more with the value than rearrange it.
std::optional<Reader> find_layer(std::string_view value, const Dataflow& flow) {
    constexpr int longest_preparation = 16;
    for (int step = 0; step < longest_preparation; ++step) {
        const std::vector<Reader>& readers = flow.readers(value);
        const auto reader =
            std::ranges::find_if(readers, [](const Reader& each) { return each.node->op_type != "Shape"; });
        if (reader == readers.end()) break;
        value = result_of(*reader->node);
        if (!rearranges(*reader->node, reader->slot) || flow.varies(value)) return *reader;
    }
    return std::nullopt;
}

/// From the "query.bias" or "in_proj_bias" that the layer takes, or that is added to its result: all that
/// comes before "bias".
std::string stem_from_bias(const OnnxNode& layer, const Dataflow& flow) {
    std::vector<std::string_view> neighbours(layer.inputs.begin(), layer.inputs.end());
    for (const auto& [node, slot] : flow.readers(result_of(layer))) {
        if (node->op_type == "Add" && node->inputs.size() == 2) neighbours.push_back(node->inputs[1 - slot]);
    }
    for (const std::string_view name : neighbours) {
        if (name.ends_with(".bias") || name.ends_with("_bias"))
            return std::string(name.substr(0, name.rfind("bias")));
    }
    return "";
}

/// From "/encoder/layer1/layer1.0/conv/Conv", where an item of a list repeats the list's name.
std::string module_from_node_name(std::string_view name) {
    if (!name.starts_with('/')) return "";
    std::string module;
    std::string previous;
    for (size_t start = 1, end = 0; (end = name.find('/', start)) != npos; start = end + 1) {
        const std::string part(name.substr(start, end - start));
        if (module.empty()) {
            module = part;
        } else {
            module += part.starts_with(previous + ".") ? part.substr(previous.size()) : "." + part;
        }
        previous = part;
    }
    return module;
}

/// PyTorch's word for what a layer takes at this input.
std::string_view member_name(const Reader& layer) {
    if (is_one_of(*layer.node, {"RNN", "GRU", "LSTM"})) {
        return layer.slot == 1 ? "weight_ih" : layer.slot == 2 ? "weight_hh" : "bias";
    }
    if (layer.node->op_type == "BatchNormalization" && layer.slot >= 3)
        return layer.slot == 3 ? "running_mean" : "running_var";
    return layer.node->op_type == "Add" || layer.slot == 2 ? "bias" : "weight";
}

}  // namespace

bool is_attribute_path(std::string_view name) {
    return !is_made_up(name) && name.find_first_of("/:") == npos;
}

/// From "['', 'encoder', 'encoder.query', 'linear']", whose last entry is the operation and not a module.
std::string module_from_scopes(const OnnxNode& node) {
    const auto found = node.metadata.find("pkg.torch.onnx.name_scopes");
    if (found == node.metadata.end()) return "";
    const std::string& scopes = found->second;
    const size_t end = scopes.rfind("', '");
    if (end == npos || end == 0) return "";
    const size_t start = scopes.rfind('\'', end - 1) + 1;
    return scopes.substr(start, end - start);
}

std::string recover_name(std::string_view stored_name, const Dataflow& flow) {
    const std::optional<Reader> layer =
        is_made_up(stored_name) ? find_layer(stored_name, flow) : std::nullopt;
    return layer ? name_by_reader(*layer, flow) : "";
}

std::string name_by_reader(const Reader& layer, const Dataflow& flow) {
    const std::string_view member = member_name(layer);
    std::string module = module_from_scopes(*layer.node);
    if (module.empty() && member != "bias") {
        if (const std::string stem = stem_from_bias(*layer.node, flow); !stem.empty())
            return stem + std::string(member);
    }
    if (module.empty()) module = module_from_node_name(layer.node->name);
    return module.empty() ? "" : fmt::format("{}.{}", module, member);
}

}  // namespace ortrain
