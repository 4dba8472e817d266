#include "onnx/file/edit.h"

#include <onnx/inliner/inliner.h>

#include <set>
#include <unordered_set>

#include "onnx/file/encoder.h"
#include "onnx/file/linear_models.h"

namespace ortrain {
namespace {

using onnx::GraphProto;
using onnx::NodeProto;
using Nodes = google::protobuf::RepeatedPtrField<NodeProto>;
using Names = std::unordered_set<std::string>;

bool is(const NodeProto& node, std::string_view op_type) {
    return node.op_type() == op_type && (node.domain().empty() || node.domain() == "ai.onnx");
}

template <class Message>
void remove_where(google::protobuf::RepeatedPtrField<Message>& messages, const auto& unwanted) {
    const auto kept = std::stable_partition(messages.pointer_begin(), messages.pointer_end(),
                                            [&](const Message* message) { return !unwanted(*message); });
    const int count = kept - messages.pointer_begin();
    messages.DeleteSubrange(count, messages.size() - count);
}

void add_names(const auto& values, Names& names) {
    for (const auto& value : values) names.insert(value.name());
}

void add_initializer(StoredModel& model, GraphProto& graph, const std::string& name, const Tensor& value) {
    onnx::TensorProto& tensor = *graph.add_initializer();
    tensor.set_name(name);
    model.assign(tensor, value);
    if (model.proto().ir_version() >= 4) return;

    // Until then, every initializer had to be an input as well.
    onnx::ValueInfoProto& input = *graph.add_input();
    input.set_name(name);
    onnx::TypeProto::Tensor& type = *input.mutable_type()->mutable_tensor_type();
    type.set_elem_type(tensor.data_type());
    onnx::TensorShapeProto& shape = *type.mutable_shape();
    for (const int64_t extent : value.shape()) shape.add_dim()->set_dim_value(extent);
}

void set_constant(StoredModel& model, NodeProto& node, const Tensor& value) {
    if (node.attribute_size() != 1 || node.attribute(0).name() != "value") {
        node.clear_attribute();
        node.add_attribute()->set_name("value");
    }
    node.mutable_attribute(0)->set_type(onnx::AttributeProto::TENSOR);
    model.assign(*node.mutable_attribute(0)->mutable_t(), value);
}

void set_linear_weights(NodeProto& node, const auto& find) {
    if (!is_linear_model(node.op_type()) || node.output_size() == 0) return;
    for (onnx::AttributeProto& attribute : *node.mutable_attribute()) {
        const Tensor* weight = find(home_of_attribute(node.output(0), attribute.name()));
        // Of two attributes with one name, the weight comes from the last, and the other may be of any size.
        if (!weight || attribute.floats_size() > 2 * weight->size()) continue;
        const std::vector<float> numbers = attribute_numbers(*weight, attribute.floats_size());
        attribute.mutable_floats()->Assign(numbers.begin(), numbers.end());
    }
}

/// One input of one node of the main graph.
struct Slot {
    NodeProto* node;
    int index;
};

/// The readers of a tensor, each of which could have a copy of its own.
struct Readers {
    std::vector<std::vector<Slot>> direct;
    std::optional<size_t> cutters;  ///< which of the direct ones is the nodes that take parts of it
    std::vector<NodeProto*> identities;
};

std::map<std::string, Readers> find_readers(GraphProto& graph, const std::map<std::string, Tensor>& tensors) {
    Names outputs;
    add_names(graph.output(), outputs);
    std::map<std::string, Readers> all;
    for (NodeProto& node : *graph.mutable_node()) {
        for (int index = 0; index < node.input_size(); ++index) {
            const bool ignores_values =
                is(node, "Shape") || is(node, "Size") || (is(node, "CastLike") && index == 1);
            if (!tensors.contains(node.input(index)) || ignores_values) continue;
            Readers& readers = all[node.input(index)];
            if (is(node, "Identity") && node.input_size() == 1 && node.output_size() == 1 &&
                !node.output(0).empty() && !outputs.contains(node.output(0))) {
                readers.identities.push_back(&node);
            } else if (is(node, "Slice") && readers.cutters) {
                readers.direct[*readers.cutters].push_back({&node, index});
            } else {
                if (is(node, "Slice")) readers.cutters = readers.direct.size();
                readers.direct.push_back({{&node, index}});
            }
        }
    }
    return all;
}

Names defined_names(const std::vector<GraphProto*>& graphs) {
    Names names;
    for (const GraphProto* graph : graphs) {
        add_names(graph->input(), names);
        add_names(graph->initializer(), names);
        for (const auto& sparse : graph->sparse_initializer()) names.insert(sparse.values().name());
        for (const NodeProto& node : graph->node()) names.insert(node.output().begin(), node.output().end());
    }
    return names;
}

constexpr int training_flag = 2;  // Dropout's input

/// Adds what the nodes read, other than as a dropout's training flag.
void add_reads(const Nodes& nodes, Names& read) {
    for (const NodeProto& node : nodes) {
        for (int i = 0; i < node.input_size(); ++i) {
            if (i != training_flag || !is(node, "Dropout")) read.insert(node.input(i));
        }
    }
}

/// Returns the outputs that are gone. One that something reads stays, as the running statistic itself.
Names freeze_batch_norms(Nodes& nodes, const Names& read) {
    Names gone;
    Nodes result;
    for (NodeProto& original : nodes) {
        NodeProto& node = *result.Add() = std::move(original);
        if (!is(node, "BatchNormalization") || node.input_size() != 5) continue;
        for (onnx::AttributeProto& attribute : *node.mutable_attribute()) {
            if (attribute.name() != "training_mode") continue;
            attribute.clear_ref_attr_name();
            attribute.set_i(0);
        }
        for (; node.output_size() > 1; node.mutable_output()->RemoveLast()) {
            const int last = node.output_size() - 1;
            if (node.output(last).empty() || !read.contains(node.output(last))) {
                gone.insert(node.output(last));
                continue;
            }
            NodeProto& identity = *result.Add();
            identity.set_op_type("Identity");
            identity.add_input(node.input(last % 2 == 1 ? 3 : 4));  // means and variances alternate
            identity.add_output(node.output(last));
        }
    }
    nodes.Swap(&result);
    return gone;
}

/// Cuts the training flag off each dropout, unless `settled` says that it has been seen to.
void disconnect_training_flags(Nodes& nodes, const auto& settled) {
    for (NodeProto& node : nodes) {
        if (!is(node, "Dropout") || node.input_size() != training_flag + 1 ||
            settled(node.input(training_flag)))
            continue;
        node.mutable_input()->RemoveLast();
    }
}

Names stored_names(const GraphProto& graph) {
    Names stored;
    add_names(graph.initializer(), stored);
    for (const NodeProto& node : graph.node()) {
        if (is(node, "Constant")) stored.insert(node.output().begin(), node.output().end());
    }
    return stored;
}

void patch_nodes(StoredModel& model, const Patch& patch) {
    Nodes& nodes = *model.proto().mutable_graph()->mutable_node();
    remove_where(nodes, [&](const NodeProto& node) {
        return std::ranges::any_of(node.output(),
                                   [&](const auto& name) { return patch.unused.contains(name); });
    });
    const auto is_replaced = [&](const NodeProto& node) {
        return node.output_size() > 0 && patch.replacements.contains(node.output(0));
    };
    Encoder encoder{model, {}};
    for (const NodeProto& node : nodes) {
        if (!is_replaced(node)) encoder.node_names.take(node.name());
    }
    Nodes result;
    for (NodeProto& node : nodes) {
        if (is_replaced(node)) {
            for (const OnnxNode& each : patch.replacements.at(node.output(0)))
                encoder.encode_node(each, *result.Add());
        } else {
            *result.Add() = std::move(node);
        }
    }
    for (const OnnxNode& node : patch.appended) encoder.encode_node(node, *result.Add());
    nodes.Swap(&result);

    auto& imports = *model.proto().mutable_opset_import();
    for (const auto& [domain, version] : encoder.opsets) {
        const auto names_it = [&](const auto& import) {
            return import.domain() == domain || (domain.empty() && import.domain() == "ai.onnx");
        };
        if (std::ranges::any_of(imports, names_it)) continue;
        onnx::OperatorSetIdProto& added = *imports.Add();
        if (!domain.empty()) added.set_domain(domain);
        added.set_version(version);
    }
}

void patch_initializers(StoredModel& model, const Patch& patch) {
    GraphProto& graph = *model.proto().mutable_graph();
    const auto is_unused = [&](const auto& value) { return patch.unused.contains(value.name()); };
    remove_where(*graph.mutable_initializer(), is_unused);
    remove_where(*graph.mutable_input(), is_unused);
    remove_where(*graph.mutable_sparse_initializer(),
                 [&](const auto& sparse) { return is_unused(sparse.values()); });

    for (onnx::ValueInfoProto& input : *graph.mutable_input()) {
        const auto found = patch.initializers.find(input.name());
        if (found == patch.initializers.end()) continue;
        input.clear_type();
        encode_value({found->first, Type{found->second.dtype(), to_shape(found->second.shape())}}, input);
    }
    const Names defined = defined_names({&graph});
    std::map<Home, Tensor> changed;
    for (const auto& [name, value] : patch.initializers) {
        if (defined.contains(name)) {
            changed[{0, name}] = value;
        } else {
            add_initializer(model, graph, name, value);
        }
    }
    set_values(model, changed);
}

void patch_outputs(GraphProto& graph, const Patch& patch) {
    google::protobuf::RepeatedPtrField<onnx::ValueInfoProto> outputs;
    for (const OnnxValue& output : patch.outputs) {
        onnx::ValueInfoProto& proto = *outputs.Add();
        const auto old = std::ranges::find(graph.output(), output.name, &onnx::ValueInfoProto::name);
        if (old != graph.output().end()) proto = *old;
        if (old != graph.output().end() && !patch.reshaped.contains(output.name)) continue;
        if (output.type) proto.clear_type();
        encode_value(output, proto);
    }
    graph.mutable_output()->Swap(&outputs);
}

}  // namespace

void set_values(StoredModel& model, const std::map<Home, Tensor>& values) {
    const std::vector<GraphProto*> graphs = graphs_of(model.proto());
    for (int number = 0; number < std::ssize(graphs); ++number) {
        GraphProto& graph = *graphs[number];
        const auto find = [&](const std::string& name) {
            const auto found = values.find({number, name});
            return found == values.end() ? nullptr : &found->second;
        };
        for (onnx::TensorProto& tensor : *graph.mutable_initializer()) {
            if (const Tensor* value = find(tensor.name())) model.assign(tensor, *value);
        }
        for (NodeProto& node : *graph.mutable_node()) {
            const Tensor* value =
                is(node, "Constant") && node.output_size() == 1 ? find(node.output(0)) : nullptr;
            if (value) set_constant(model, node, *value);
            set_linear_weights(node, find);
        }
        // Training fills in the zeros of a sparse tensor.
        for (const auto& sparse : graph.sparse_initializer()) {
            const std::string& name = sparse.values().name();
            if (const Tensor* value = find(name)) add_initializer(model, graph, name, *value);
        }
        remove_where(*graph.mutable_sparse_initializer(),
                     [&](const auto& sparse) { return find(sparse.values().name()) != nullptr; });
    }
}

void amend_values(StoredModel& model, const std::map<Home, Amendment>& amendments) {
    const std::vector<GraphProto*> graphs = graphs_of(model.proto());
    for (int number = 0; number < std::ssize(graphs); ++number) {
        for (const onnx::TensorProto& tensor : graphs[number]->initializer()) {
            if (const auto found = amendments.find({number, tensor.name()}); found != amendments.end())
                model.amend(tensor, found->second);
        }
        for (const NodeProto& node : graphs[number]->node()) {
            if (!is(node, "Constant") || node.output_size() != 1) continue;
            if (const auto found = amendments.find({number, node.output(0)}); found != amendments.end())
                model.amend(node.attribute(0).t(), found->second);
        }
    }
}

std::optional<std::string> out_of_reach(const StoredModel& model, const Patch& patch) {
    std::set<std::pair<std::string_view, std::string_view>> functions;
    for (const auto& function : model.proto().functions())
        functions.emplace(function.domain(), function.name());
    Names reached;
    for (const NodeProto& node : model.proto().graph().node()) {
        if (node.output_size() > 0 && !functions.contains({node.domain(), node.op_type()}))
            reached.insert(node.output(0));
    }
    for (const auto& [result, nodes] : patch.replacements) {
        if (!reached.contains(result)) return result;
    }
    return std::nullopt;
}

void apply_patch(StoredModel& model, const Patch& patch) {
    GraphProto& graph = *model.proto().mutable_graph();
    patch_nodes(model, patch);
    patch_initializers(model, patch);
    if (!patch.outputs.empty()) patch_outputs(graph, patch);
    remove_where(*graph.mutable_value_info(), [&](const auto& value) {
        return patch.reshaped.contains(value.name()) || patch.unused.contains(value.name());
    });
}

bool make_overridable(StoredModel& model, const std::map<std::string, Tensor>& initializers) {
    GraphProto& graph = *model.proto().mutable_graph();
    const auto is_wanted = [&](const auto& value) { return initializers.contains(value.name()); };
    if (std::ranges::count_if(graph.initializer(), is_wanted) != std::ssize(initializers)) return false;
    remove_where(*graph.mutable_input(), is_wanted);
    remove_where(*graph.mutable_value_info(), is_wanted);
    for (const auto& [name, value] : initializers)
        encode_value({name, Type{value.dtype(), to_shape(value.shape())}}, *graph.add_input());
    // Before this version every initializer was listed as an input, and none could be fed.
    model.proto().set_ir_version(std::max<int64_t>(model.proto().ir_version(), 4));
    return true;
}

void inline_functions(StoredModel& model) {
    try {
        onnx::inliner::InlineLocalFunctions(model.proto());
    } catch (const std::exception& failure) {
        throw unsupported("its functions cannot be inlined ({}); export the model without functions",
                          failure.what());
    }
}

std::map<std::string, std::vector<std::string>> untie(StoredModel& model,
                                                      const std::map<std::string, Tensor>& tensors) {
    const std::vector<GraphProto*> graphs = graphs_of(model.proto());
    GraphProto& graph = *graphs.front();
    Names taken = defined_names(graphs);
    Names read_by_subgraphs;
    for (size_t i = 1; i < graphs.size(); ++i) add_reads(graphs[i]->node(), read_by_subgraphs);

    std::map<std::string, std::vector<std::string>> copies;
    std::set<const NodeProto*> replaced;
    for (const auto& [name, readers] : find_readers(graph, tensors)) {
        // An exporter puts its Identity nodes first, but the name belongs to the layer that reads it
        // directly.
        bool name_is_kept = read_by_subgraphs.contains(name);
        int number = 0;
        for (const std::vector<Slot>& reader : readers.direct) {
            if (!std::exchange(name_is_kept, true)) continue;
            std::string copy;
            do {
                copy = fmt::format("{}.copy{}", name, ++number);
            } while (!taken.insert(copy).second);
            for (const Slot& slot : reader) slot.node->set_input(slot.index, copy);
            copies[name].push_back(copy);
        }
        for (const NodeProto* identity : readers.identities) {
            if (!std::exchange(name_is_kept, true)) continue;
            replaced.insert(identity);
            copies[name].push_back(identity->output(0));
        }
    }
    for (const auto& [name, names] : copies) {
        for (const std::string& copy : names) add_initializer(model, graph, copy, tensors.at(name));
    }
    remove_where(*graph.mutable_node(), [&](const NodeProto& node) { return replaced.contains(&node); });
    return copies;
}

void set_inference_mode(StoredModel& model) {
    const std::vector<GraphProto*> graphs = graphs_of(model.proto());
    Names read;
    for (const GraphProto* graph : graphs) {
        add_reads(graph->node(), read);
        add_names(graph->output(), read);
    }
    for (const onnx::FunctionProto& function : model.proto().functions()) {
        add_reads(function.node(), read);
        read.insert(function.output().begin(), function.output().end());
    }

    // A flag that is an input of the model stays the caller's to set, and one that is stored for dropouts
    // alone becomes false.
    Names inputs;
    add_names(graphs.front()->input(), inputs);
    for (const auto& initializer : graphs.front()->initializer()) inputs.erase(initializer.name());
    std::map<Home, Tensor> flags;
    for (int number = 0; number < std::ssize(graphs); ++number) {
        GraphProto& graph = *graphs[number];
        const Names stored = stored_names(graph);
        disconnect_training_flags(*graph.mutable_node(), [&](const std::string& flag) {
            if (!stored.contains(flag) || read.contains(flag)) return inputs.contains(flag);
            flags[{number, flag}] = Tensor::scalar(DType::Bool, 0);
            return true;
        });
        const Names gone = freeze_batch_norms(*graph.mutable_node(), read);
        remove_where(*graph.mutable_value_info(),
                     [&](const auto& value) { return gone.contains(value.name()); });
    }
    for (onnx::FunctionProto& function : *model.proto().mutable_functions()) {
        disconnect_training_flags(*function.mutable_node(), [](const std::string&) { return false; });
        freeze_batch_norms(*function.mutable_node(), read);
    }
    set_values(model, flags);
}

std::map<std::string, std::string> metadata_of(const StoredModel& model) {
    std::map<std::string, std::string> metadata;
    for (const auto& entry : model.proto().metadata_props()) metadata.emplace(entry.key(), entry.value());
    return metadata;
}

void set_metadata(StoredModel& model, const std::map<std::string, std::string>& metadata) {
    auto& entries = *model.proto().mutable_metadata_props();
    remove_where(entries, [&](const auto& entry) { return metadata.contains(entry.key()); });
    for (const auto& [key, value] : metadata) {
        if (!value.empty()) add_entry(entries, key, value);
    }
}

}  // namespace ortrain
