#include "onnx/file/decode.h"

#include <onnx/onnx_pb.h>

#include <unordered_map>

#include "base/limits.h"
#include "onnx/file/functions.h"
#include "onnx/file/linear_models.h"
#include "onnx/file/node_order.h"
#include "onnx/file/unique_names.h"

namespace ortrain {
namespace {

using google::protobuf::RepeatedPtrField;
using Attributes = decltype(OnnxNode::attributes);
using Opsets = std::map<std::string, int>;

constexpr int oldest_opset = 7;
constexpr int usual_opset = 13;

Opsets with_imports(Opsets opsets, const RepeatedPtrField<onnx::OperatorSetIdProto>& imports) {
    for (const auto& import : imports) {
        opsets[domain_of(import.domain())] =
            static_cast<int>(std::clamp<int64_t>(import.version(), 0, INT_MAX));
    }
    return opsets;
}

Dim decode_dim(const onnx::TensorShapeProto::Dimension& dim, const std::string& value, size_t axis) {
    if (dim.has_dim_value() && dim.dim_value() >= 0) return dim.dim_value();
    const std::string& name = dim.dim_param();
    const bool unnamed = name.empty() || name == "?" || name == "-1" || name == "None";
    return Dim::symbol(unnamed ? fmt::format("{}_dim{}", value, axis) : name);
}

std::optional<Type> decode_type(const onnx::TypeProto& type, const std::string& value) {
    if (!type.tensor_type().has_shape()) return std::nullopt;
    if (const int rank = type.tensor_type().shape().dim_size(); rank > most_axes)
        throw unsupported("'{}' has {} axes, and ortrain takes at most {}", value, rank, most_axes);
    Type result;
    try {
        result.dtype = from_onnx_type(type.tensor_type().elem_type());
    } catch (const Error&) {
        return std::nullopt;
    }
    for (const auto& dim : type.tensor_type().shape().dim())
        result.shape.push_back(decode_dim(dim, value, result.shape.size()));
    return result;
}

Attribute to_attribute(TensorOrUnreadable value) {
    return std::visit([](auto& held) { return Attribute(std::move(held)); }, value);
}

std::string name_of(const onnx::NodeProto& node) {
    if (!node.name().empty()) return node.name();
    const auto output =
        std::ranges::find_if(node.output(), [](const std::string& name) { return !name.empty(); });
    if (output != node.output().end()) return *output;
    return node.op_type().empty() ? "unnamed" : node.op_type();
}

/// One call of a function, or the model itself.
struct Frame {
    const onnx::FunctionProto* function = nullptr;
    std::string prefix;  ///< for the names of its nodes and values
    Opsets opsets;
    Attributes arguments;
};

/// The values of one graph or call: from their names as written to their unique ones.
struct Scope {
    const Frame& frame;
    const Scope* outer = nullptr;
    std::unordered_map<std::string, std::string> names;

    /// Nothing where it is undefined. An optional input that is left out stays empty.
    const std::string* find(const std::string& name) const {
        if (name.empty()) return &name;
        const auto found = names.find(name);
        if (found != names.end()) return &found->second;
        return outer ? outer->find(name) : nullptr;
    }
};

class Decoder {
public:
    explicit Decoder(const StoredModel& model) : model_(model), functions_(model.proto()) {
        // graphs_of() changes nothing: it serves editors too.
        for (const onnx::GraphProto* graph : graphs_of(const_cast<onnx::ModelProto&>(model.proto()))) {
            graph_numbers_.emplace(graph, graph_numbers_.size());
        }
    }

    Decoded run() && {
        const onnx::GraphProto& graph = model_.proto().graph();
        const Frame frame{.opsets = with_imports({}, model_.proto().opset_import())};
        result_.graph = decode_graph(graph, {frame});
        if (graph.output().empty()) throw bad_input("its graph has no outputs; export the model again");
        result_.producer = model_.proto().producer_name();
        result_.opset = frame.opsets.contains("") ? frame.opsets.at("") : usual_opset;
        note_declared_kinds(graph.input());
        note_declared_kinds(graph.value_info());
        note_declared_kinds(graph.initializer());
        return std::move(result_);
    }

private:
    void note_declared_kinds(const auto& values) {
        for (const auto& value : values) {
            for (const auto& entry : value.metadata_props()) {
                if (entry.key() == "pkg.torch.export.graph_signature.InputSpec.kind") {
                    result_.declared_kinds[value.name()] = entry.value();
                }
            }
        }
    }

    const std::string& define(const std::string& name, Scope& scope) {
        if (name.empty()) throw bad_input("an input or an initializer has no name; export the model again");
        const auto [entry, is_new] = scope.names.try_emplace(name);
        if (!is_new) throw bad_input("the value '{}' is defined twice; export the model again", name);
        return entry->second = unique_.take(scope.frame.prefix + name);
    }

    void define_outputs(const RepeatedPtrField<onnx::NodeProto>& nodes, Scope& scope) {
        for (const onnx::NodeProto& node : nodes) {
            for (const std::string& output : node.output()) {
                if (!output.empty()) define(output, scope);
            }
        }
    }

    void note_home(const onnx::GraphProto& graph, const std::string& name, const Scope& scope) {
        if (!scope.frame.function) result_.homes[*scope.find(name)] = {graph_numbers_.at(&graph), name};
    }

    void add_initializer(const std::string& name, const auto& stored, Scope& scope, OnnxGraph& graph) {
        const std::string& unique = define(name, scope);
        try {
            TensorOrUnreadable value = model_.value(stored);
            if (auto* tensor = std::get_if<Tensor>(&value)) {
                graph.initializers.emplace(unique, std::move(*tensor));
            } else {
                graph.unreadable_initializers.emplace(unique, std::get<Unreadable>(value));
            }
        } catch (const Error& error) {
            throw error.within(fmt::format("tensor '{}'", name));
        }
    }

    OnnxGraph decode_graph(const onnx::GraphProto& proto, Scope scope) {
        OnnxGraph graph;
        for (const auto& tensor : proto.initializer()) {
            add_initializer(tensor.name(), tensor, scope, graph);
            note_stored_type(*scope.find(tensor.name()), tensor);
        }
        for (const auto& sparse : proto.sparse_initializer())
            add_initializer(sparse.values().name(), sparse, scope, graph);
        const auto initializers = scope.names;
        for (const auto& [name, unique] : initializers) note_home(proto, name, scope);
        for (const onnx::ValueInfoProto& input : proto.input()) {
            if (initializers.contains(input.name())) continue;
            const std::string& name = define(input.name(), scope);
            graph.inputs.push_back({name, decode_type(input.type(), name)});
        }

        define_outputs(proto.node(), scope);
        for (const onnx::NodeProto& node : proto.node()) {
            add_node(node, scope, graph.nodes);
            if (is_linear_model(node.op_type()) && !functions_.called_by(node))
                add_linear_weights(proto, node, scope, graph);
            if (node.op_type() == "Constant" && node.output_size() == 1)
                note_home(proto, node.output(0), scope);
        }
        for (const onnx::ValueInfoProto& output : proto.output()) {
            const std::string* name = scope.find(output.name());
            if (!name || name->empty())
                throw bad_input("nothing defines the output '{}'; export the model again", output.name());
            graph.outputs.push_back({*name, decode_type(output.type(), *name)});
        }
        sort_nodes(graph.nodes);
        return graph;
    }

    /// For the node that was added last.
    void add_linear_weights(const onnx::GraphProto& home, const onnx::NodeProto& proto, const Scope& scope,
                            OnnxGraph& graph) {
        OnnxNode& node = graph.nodes.back();
        if (node.inputs.size() != 1 || node.outputs.empty()) return;
        for (const auto& [attribute, value] : linear_weights_of(node)) {
            const std::string& name = node.inputs.emplace_back(unique_.take(node.name + "." + attribute));
            graph.initializers[name] = value;
            if (!scope.frame.function)
                result_.homes[name] = {graph_numbers_.at(&home),
                                       home_of_attribute(proto.output(0), attribute)};
        }
    }

    Attribute decode_attribute(const onnx::AttributeProto& attribute, const Scope& scope) {
        using Proto = onnx::AttributeProto;
        switch (attribute.type()) {
            case Proto::INT: return attribute.i();
            case Proto::FLOAT: return double{attribute.f()};
            case Proto::STRING: return attribute.s();
            case Proto::INTS: return std::vector<int64_t>(attribute.ints().begin(), attribute.ints().end());
            case Proto::FLOATS:
                return std::vector<double>(attribute.floats().begin(), attribute.floats().end());
            case Proto::STRINGS:
                return std::vector<std::string>(attribute.strings().begin(), attribute.strings().end());
            case Proto::TENSOR: return to_attribute(model_.value(attribute.t()));
            case Proto::SPARSE_TENSOR: return to_attribute(model_.value(attribute.sparse_tensor()));
            case Proto::GRAPH:
                if (!attribute.has_g()) return Unreadable{"its graph is missing"};
                return std::make_shared<const OnnxGraph>(decode_graph(attribute.g(), {scope.frame, &scope}));
            default:
                return Unreadable{fmt::format("ortrain cannot read attributes of type {}",
                                              Proto::AttributeType_Name(attribute.type()))};
        }
    }

    Attributes decode_attributes(const onnx::NodeProto& node, const Scope& scope) {
        const Attributes& arguments = scope.frame.arguments;
        Attributes attributes;
        for (const onnx::AttributeProto& attribute : node.attribute()) {
            // Once filled in, a sparse constant is like any other.
            const bool was_sparse = node.op_type() == "Constant" && attribute.name() == "sparse_value";
            const std::string name = was_sparse ? "value" : attribute.name();
            if (attribute.ref_attr_name().empty()) {
                attributes[name] = decode_attribute(attribute, scope);
            } else if (const auto argument = arguments.find(attribute.ref_attr_name());
                       argument != arguments.end()) {
                attributes[name] = argument->second;
            }
        }
        return attributes;
    }

    OnnxNode decode_node(const onnx::NodeProto& proto, const Scope& scope) {
        OnnxNode node{.name = scope.frame.prefix + name_of(proto),
                      .domain = domain_of(proto.domain()),
                      .op_type = proto.op_type()};
        const auto opset = scope.frame.opsets.find(node.domain);
        node.opset = opset == scope.frame.opsets.end() ? 1 : opset->second;
        for (const auto& entry : proto.metadata_props()) node.metadata[entry.key()] = entry.value();
        for (const std::string& output : proto.output()) node.outputs.push_back(*scope.find(output));
        try {
            for (const std::string& input : proto.input()) {
                const std::string* name = scope.find(input);
                if (!name)
                    throw bad_input("it reads '{}', which nothing defines; export the model again", input);
                node.inputs.push_back(*name);
            }
            node.attributes = decode_attributes(proto, scope);
        } catch (const Error& error) {
            throw error.within(fmt::format("node '{}'", node.name));
        }
        return node;
    }

    void add_node(const onnx::NodeProto& proto, const Scope& scope, std::vector<OnnxNode>& nodes) {
        OnnxNode node = decode_node(proto, scope);
        if (const auto* function = functions_.called_by(proto))
            return inline_call(node, *function, scope, nodes);
        if (node.domain.empty() && node.opset < oldest_opset) {
            throw unsupported(
                "it uses opset {}, and ortrain reads {} and later; upgrade it with onnx.version_converter",
                node.opset, oldest_opset);
        }
        keep_narrow_type(proto, node);
        nodes.push_back(std::move(node));
    }

    void note_stored_type(const std::string& name, const onnx::TensorProto& tensor) {
        if (!has_nibbles(tensor)) return;
        narrow_types_[name] = tensor.data_type();
        result_.nibbles.insert(name);
    }

    /// A zero point of 4 bits is read as bytes, so its QuantizeLinear has to be told where to saturate, and
    /// a GatherBlockQuantized that its table is not packed.
    void keep_narrow_type(const onnx::NodeProto& proto, OnnxNode& node) {
        if (node.op_type == "Constant" && proto.attribute_size() == 1 && !node.outputs.empty()) {
            note_stored_type(node.outputs[0], proto.attribute(0).t());
        }
        if (node.op_type == "QuantizeLinear" && node.inputs.size() > 2 &&
            narrow_types_.contains(node.inputs[2])) {
            node.attributes["output_dtype"] = narrow_types_.at(node.inputs[2]);
        }
        if (node.op_type == "GatherBlockQuantized" && !node.inputs.empty() &&
            narrow_types_.contains(node.inputs[0]))
            node.attributes["ortrain.widened"] = int64_t{1};
    }

    /// The function's inputs become the call's, and so do those of its outputs that a node of its own
    /// defines.
    Scope bind(const OnnxNode& call, const Frame& frame) {
        const onnx::FunctionProto& function = *frame.function;
        if (std::ssize(call.inputs) > function.input_size() ||
            std::ssize(call.outputs) > function.output_size()) {
            throw bad_input("node '{}' has more inputs or outputs than its function; export the model again",
                            call.name);
        }
        Scope scope{frame};
        define_outputs(function.node(), scope);
        for (size_t i = 0; i < call.outputs.size(); ++i) {
            const auto local = scope.names.find(function.output(i));
            if (local != scope.names.end() && !call.outputs[i].empty()) local->second = call.outputs[i];
        }
        for (int i = 0; i < function.input_size(); ++i) {
            define(function.input(i), scope);
            scope.names[function.input(i)] = i < std::ssize(call.inputs) ? call.inputs[i] : "";
        }
        return scope;
    }

    void inline_call(const OnnxNode& call, const onnx::FunctionProto& function, const Scope& caller,
                     std::vector<OnnxNode>& nodes) {
        Frame frame{&function, call.name + "/", with_imports(caller.frame.opsets, function.opset_import()),
                    call.attributes};
        const Scope scope = bind(call, frame);
        for (const onnx::AttributeProto& fallback : function.attribute_proto()) {
            if (frame.arguments.contains(fallback.name()) || fallback.has_g()) continue;
            frame.arguments[fallback.name()] = decode_attribute(fallback, scope);
        }
        for (const onnx::NodeProto& node : function.node()) add_node(node, scope, nodes);

        // An output may also be an input handed back, or another output over again.
        for (size_t i = 0; i < call.outputs.size(); ++i) {
            const std::string& output = call.outputs[i];
            if (output.empty()) continue;
            const std::string* result = scope.find(function.output(i));
            if (!result || result->empty()) {
                throw bad_input(
                    "nothing defines the output '{}' of the function '{}'; export the model again",
                    function.output(i), function.name());
            }
            const bool handed_back = std::ranges::find(call.inputs, *result) != call.inputs.end();
            if (*result != output || handed_back) {
                nodes.push_back(
                    {output, "", "Identity", std::max(frame.opsets[""], oldest_opset), {*result}, {output}});
            }
        }
    }

    const StoredModel& model_;
    std::unordered_map<const onnx::GraphProto*, int> graph_numbers_;
    Functions functions_;
    UniqueNames unique_;
    std::unordered_map<std::string, int64_t> narrow_types_;
    Decoded result_;
};

}  // namespace

Decoded decode(const StoredModel& model) { return Decoder(model).run(); }

}  // namespace ortrain
