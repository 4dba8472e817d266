#include "onnx/file/encoder_decoder.h"

#include <onnx/onnx_pb.h>

#include <ranges>
#include <set>

#include "onnx/file/edit.h"
#include "onnx/weights/values.h"

namespace ortrain {
namespace {

using onnx::GraphProto;
using onnx::NodeProto;
using NameSet = std::set<std::string>;

template <class Visit>
void each_name(GraphProto& graph, const Visit& visit);

/// Visits the node's own name, and those of the values that it and its subgraphs mention.
template <class Visit>
void each_name(NodeProto& node, const Visit& visit) {  // NOLINT(misc-no-recursion)
    if (node.has_name()) visit(*node.mutable_name());
    for (auto* names : {node.mutable_input(), node.mutable_output()}) std::ranges::for_each(*names, visit);
    for (onnx::AttributeProto& attribute : *node.mutable_attribute()) {
        if (attribute.has_g()) each_name(*attribute.mutable_g(), visit);
        for (GraphProto& graph : *attribute.mutable_graphs()) each_name(graph, visit);
    }
}

template <class Visit>
void each_name(GraphProto& graph, const Visit& visit) {  // NOLINT(misc-no-recursion)
    for (auto* values : {graph.mutable_input(), graph.mutable_output(), graph.mutable_value_info()}) {
        for (onnx::ValueInfoProto& value : *values) visit(*value.mutable_name());
    }
    for (onnx::TensorProto& tensor : *graph.mutable_initializer()) visit(*tensor.mutable_name());
    for (auto& sparse : *graph.mutable_sparse_initializer()) visit(*sparse.mutable_values()->mutable_name());
    for (NodeProto& node : *graph.mutable_node()) each_name(node, visit);
}

NameSet names_in(auto& node_or_graph) {
    NameSet names;
    each_name(node_or_graph, [&](const std::string& name) { names.insert(name); });
    names.erase("");
    return names;
}

void rename(GraphProto& graph, const std::map<std::string, std::string>& renaming) {
    each_name(graph, [&](std::string& name) {
        if (const auto found = renaming.find(name); found != renaming.end()) name = found->second;
    });
}

bool lists(const auto& values, const std::string& name) {
    return std::ranges::any_of(values, [&](const auto& value) { return value.name() == name; });
}

void join_opsets(const StoredModel& decoder, StoredModel& joined) {
    auto& imports = *joined.proto().mutable_opset_import();
    for (const onnx::OperatorSetIdProto& wanted : decoder.proto().opset_import()) {
        const auto known = std::ranges::find(imports, wanted.domain(), &onnx::OperatorSetIdProto::domain);
        if (known == imports.end()) {
            *imports.Add() = wanted;
        } else if (known->version() != wanted.version()) {
            throw unsupported("{} has opset {}, but {} has {}; export the two together", joined.path.string(),
                              known->version(), decoder.path.string(), wanted.version());
        }
    }
}

/// The nodes and initializers that make the wanted values, where the given ones are inputs.
GraphProto part_of(GraphProto whole, NameSet wanted, const NameSet& given) {
    const auto is_wanted = [&](const std::string& name) {
        return wanted.contains(name) && !given.contains(name);
    };
    std::vector<NodeProto*> needed;
    for (NodeProto& node : std::views::reverse(*whole.mutable_node())) {
        if (std::ranges::none_of(node.output(), is_wanted)) continue;
        wanted.merge(names_in(node));
        needed.push_back(&node);
    }
    GraphProto part;
    for (NodeProto* node : std::views::reverse(needed)) part.add_node()->Swap(node);
    for (const onnx::TensorProto& tensor : whole.initializer()) {
        if (is_wanted(tensor.name())) *part.add_initializer() = tensor;
    }
    for (const onnx::SparseTensorProto& sparse : whole.sparse_initializer()) {
        if (is_wanted(sparse.values().name())) *part.add_sparse_initializer() = sparse;
    }
    return part;
}

NameSet outputs_of(const GraphProto& graph) {
    NameSet names;
    for (const onnx::ValueInfoProto& output : graph.output()) names.insert(output.name());
    return names;
}

/// The original's file with the part's nodes and initializers, whose payloads are those of the joined model.
StoredModel refilled(const StoredModel& original, GraphProto part, StoredModel joined) {
    joined.path = original.path;
    joined.proto() = original.proto();
    GraphProto& graph = *joined.proto().mutable_graph();
    graph.mutable_node()->Swap(part.mutable_node());
    graph.mutable_initializer()->Swap(part.mutable_initializer());
    graph.mutable_sparse_initializer()->Swap(part.mutable_sparse_initializer());
    if (part.output_size() > 0) graph.mutable_output()->Swap(part.mutable_output());
    return joined;
}

}  // namespace

EncoderDecoder::EncoderDecoder(StoredModel encoder, StoredModel decoder)
    : encoder_(std::move(encoder)), decoder_(std::move(decoder)) {
    for (StoredModel* half : {&encoder_, &decoder_}) {
        if (half->proto().functions_size() > 0) inline_functions(*half);
    }
    connect_inputs();
    share_matrices();
    avoid_clashes();
}

void EncoderDecoder::connect_inputs() {
    const GraphProto& encoder = encoder_.proto().graph();
    const GraphProto& decoder = decoder_.proto().graph();
    if (encoder.output_size() == 0 || !lists(decoder.input(), "encoder_hidden_states")) {
        throw bad_input(
            "{} has no input 'encoder_hidden_states' for what {} gives; export the two with Optimum",
            decoder_.path.string(), encoder_.path.string());
    }
    shared_["encoder_hidden_states"] = encoder.output(0).name();
    if (lists(encoder.input(), "attention_mask") && lists(decoder.input(), "encoder_attention_mask"))
        shared_["encoder_attention_mask"] = "attention_mask";
}

/// Two files cannot say that they share an embedding, but no two matrices are equal by chance.
void EncoderDecoder::share_matrices() {
    const GraphProto& decoder = decoder_.proto().graph();
    for (const onnx::TensorProto& copy : decoder.initializer()) {
        const Tensor* value = copy.dims_size() == 2 ? decoder_.payload(copy) : nullptr;
        if (!value || is_uniform(*value) || lists(decoder.input(), copy.name())) continue;
        for (const onnx::TensorProto& original : encoder_.proto().graph().initializer()) {
            const Tensor* other = encoder_.payload(original);
            if (!other || original.data_type() != copy.data_type() || other->shape() != value->shape())
                continue;
            if (*other == *value) shared_.try_emplace(copy.name(), original.name());
            other->evict();
        }
        value->evict();
    }
}

void EncoderDecoder::avoid_clashes() {
    renamed_ = shared_;
    NameSet taken = names_in(*encoder_.proto().mutable_graph());
    taken.insert({"input_ids", "attention_mask"});
    const NameSet own = names_in(*decoder_.proto().mutable_graph());
    for (const std::string& name : own) {
        if (!taken.contains(name) || shared_.contains(name)) continue;
        std::string& fresh = renamed_[name] = "decoder_" + name;
        while (own.contains(fresh) || !taken.insert(fresh).second) fresh.insert(0, "decoder_");
    }
}

StoredModel EncoderDecoder::joined() const {
    StoredModel joined = encoder_;
    join_opsets(decoder_, joined);
    joined.proto().set_ir_version(std::max(encoder_.proto().ir_version(), decoder_.proto().ir_version()));
    std::ranges::copy(decoder_.external_files, back_inserter(joined.external_files));

    onnx::ModelProto decoder = decoder_.proto();
    for (const HeldTensor& held : tensors_of(decoder)) joined.adopt(*held.tensor, decoder_);
    GraphProto& from = *decoder.mutable_graph();
    const auto drop_shared = [&](auto& values) {
        const auto is_shared = [&](const auto& value) { return shared_.contains(value.name()); };
        values.erase(std::remove_if(values.begin(), values.end(), is_shared), values.end());
    };
    drop_shared(*from.mutable_input());
    drop_shared(*from.mutable_initializer());
    drop_shared(*from.mutable_value_info());
    rename(from, renamed_);

    GraphProto& graph = *joined.proto().mutable_graph();
    graph.clear_output();
    graph.MergeFrom(from);
    return joined;
}

std::array<StoredModel, 2> EncoderDecoder::parted(const StoredModel& joined) const {
    const GraphProto& whole = joined.proto().graph();
    const NameSet encoded = outputs_of(encoder_.proto().graph());
    GraphProto decoder = part_of(whole, outputs_of(whole), encoded);
    *decoder.mutable_output() = whole.output();
    Renaming back;
    for (const auto& [own, within] : renamed_) back.try_emplace(within, own);
    rename(decoder, back);

    std::array halves{refilled(encoder_, part_of(whole, encoded, {}), joined),
                      refilled(decoder_, std::move(decoder), joined)};
    *halves[0].proto().mutable_metadata_props() = joined.proto().metadata_props();
    return halves;
}

}  // namespace ortrain
