#include "onnx/weights/clones.h"

#include <algorithm>

#include "onnx/weights/names.h"
#include "onnx/weights/values.h"

namespace ortrain {
namespace {

using Reader = Dataflow::Reader;
constexpr size_t npos = std::string_view::npos;
constexpr std::string_view digits = "0123456789";

/// A node that reads a tensor's values, and the name that it knows the tensor by.
struct Read {
    std::string_view name;
    Reader reader;
};

std::vector<Read> reads_of(std::string_view name, const Dataflow& flow) {
    std::vector<Read> reads;
    for (const Reader& reader : flow.readers(name)) {
        if (reader.node->op_type == "Identity") {
            const std::string_view alias = result_of(*reader.node);
            for (const Reader& further : flow.readers(alias)) reads.push_back({alias, further});
        } else {
            reads.push_back({name, reader});
        }
    }
    std::erase_if(reads, [](const Read& read) { return is_one_of(*read.reader.node, {"Shape", "Size"}); });
    return reads;
}

/// "p_fc_weight", from the dynamo exporter's "linear(args = (%x, %p_fc_weight, %p_fc_bias))"; or nothing.
std::string fx_parameter(const Reader& reader) {
    const auto found = reader.node->metadata.find("pkg.torch.onnx.fx_node");
    if (found == reader.node->metadata.end()) return "";
    const std::string& call = found->second;
    const bool is_bias = reader.node->op_type == "Add" || reader.slot == 2;
    const size_t start = is_bias ? call.rfind("%p_") : call.find("%p_");
    return start == npos ? "" : call.substr(start + 1, call.find_first_of(",)]", start) - start - 1);
}

/// The modules before and after a node, since the exporter's optimizer leaves the nodes that it fuses no
/// names.
std::string surrounding_modules(const OnnxNode& node, const Dataflow& flow) {
    const OnnxNode* before = flow.producer(node.inputs.front());
    const std::vector<Reader>& after = flow.readers(result_of(node));
    return (before ? module_from_scopes(*before) : "") + module_from_scopes(node) +
           (after.empty() ? "" : module_from_scopes(*after.front().node));
}

/// The names of TorchScript's nodes, with "/fc_1/Gemm" as "/fc/Gemm" where it is the second call of that.
/// Other nodes have none.
std::vector<std::string> first_calls(const std::vector<const OnnxNode*>& nodes) {
    std::vector<std::string> names;
    for (const OnnxNode* node : nodes) {
        std::string& name = names.emplace_back(node->name.starts_with('/') ? node->name : "");
        const size_t end = name.rfind('/');
        if (end == npos || end == 0) continue;
        const size_t mark = name.find_last_not_of(digits, end - 1);
        const std::string first = name.substr(0, mark) + name.substr(end);
        if (name[mark] == '_' && std::ranges::count(nodes, first, &OnnxNode::name) > 0) name = first;
    }
    return names;
}

bool are_several(const std::vector<std::string>& names) {
    std::set<std::string> distinct(names.begin(), names.end());
    distinct.erase("");
    return distinct.size() > 1;
}

/// As the items of a ModuleList do.
bool differ_only_in_numbers(std::vector<std::string> names) {
    for (std::string& name : names) std::erase_if(name, [](char c) { return digits.find(c) != npos; });
    return !are_several(names);
}

enum class Evidence : uint8_t { None, SeveralModules, SeveralParameters };

Evidence evidence_of(const std::vector<Read>& reads, const Dataflow& flow, bool is_from_pytorch) {
    std::vector<std::string> attributes;
    std::vector<std::string> parameters;
    std::vector<std::string> surroundings;
    std::vector<const OnnxNode*> nodes;
    for (const auto& [name, reader] : reads) {
        const bool is_attribute = is_attribute_path(name) && (is_from_pytorch || name.find('.') != npos);
        attributes.emplace_back(is_attribute ? name : "");
        parameters.push_back(fx_parameter(reader));
        surroundings.push_back(parameters.back().empty() ? surrounding_modules(*reader.node, flow) : "");
        nodes.push_back(reader.node);
    }
    if (are_several(attributes) || are_several(parameters)) return Evidence::SeveralParameters;
    if (are_several(surroundings)) return Evidence::SeveralModules;

    // TorchScript gives each use of a transposed weight a name of its own, whether it is shared or not.
    if (!attributes.front().empty()) return Evidence::None;
    std::vector<std::string> modules = first_calls(nodes);
    for (std::string& module : modules) module = module.substr(0, module.rfind('/'));
    if (!are_several(modules)) return Evidence::None;
    return differ_only_in_numbers(modules) ? Evidence::SeveralParameters : Evidence::SeveralModules;
}

}  // namespace

/// Several modules may truly share a weight. They are taken for clones only in a model that has others.
std::set<std::string_view> find_clones(const Dataflow& flow, bool is_from_pytorch) {
    std::set<std::string_view> certain;
    std::set<std::string_view> likely;
    for (const Dataflow::Stored& stored : flow.stored()) {
        const std::vector<Read> reads = reads_of(stored.name, flow);
        const auto looks_up = [](const Read& read) { return read.reader.node->op_type == "Gather"; };
        if (reads.size() < 2 || is_uniform(stored.value) || std::ranges::any_of(reads, looks_up)) continue;
        const Evidence evidence = evidence_of(reads, flow, is_from_pytorch);
        if (evidence == Evidence::SeveralParameters) certain.insert(stored.name);
        if (evidence == Evidence::SeveralModules) likely.insert(stored.name);
    }
    if (!certain.empty()) certain.merge(likely);
    return certain;
}

std::vector<std::string> parameter_keys(const std::vector<std::string>& copies, const Dataflow& flow) {
    std::vector<Reader> readers;
    std::vector<const OnnxNode*> nodes;
    for (const std::string& copy : copies) {
        const std::vector<Read> reads = reads_of(copy, flow);
        if (reads.empty()) return std::vector<std::string>(copies.size());
        nodes.push_back(readers.emplace_back(reads.front().reader).node);
    }
    const auto original = std::ranges::find(flow.stored(), copies.front(), &Dataflow::Stored::name);
    const bool is_filled = original == flow.stored().end() || is_uniform(original->value);

    std::vector<std::string> keys = first_calls(nodes);
    for (size_t i = 0; i < keys.size(); ++i) {
        if (keys[i].empty()) keys[i] = fx_parameter(readers[i]);
        if (keys[i].empty() && !is_filled) keys[i] = surrounding_modules(*nodes[i], flow);
        if (i > 0 && is_attribute_path(copies[i])) keys[i].clear();  // a parameter with a name of its own
        if (!keys[i].empty()) keys[i] += fmt::format(" {} {}", nodes[i]->op_type, readers[i].slot);
    }
    return keys;
}

}  // namespace ortrain
