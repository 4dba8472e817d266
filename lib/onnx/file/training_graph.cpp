#include "onnx/file/training_graph.h"

#include <absl/crc/crc32c.h>
#include <absl/strings/escaping.h>
#include <absl/strings/numbers.h>
#include <onnx/onnx_pb.h>

#include <set>

#include "onnx/digest.h"
#include "onnx/file/decode.h"
#include "onnx/file/encoder.h"
#include "onnx/weights/values.h"

namespace ortrain {
namespace {

using onnx::TensorProto;

std::optional<std::string> find_entry(const Entries& entries, std::string_view key) {
    for (const auto& entry : entries) {
        if (entry.key() == key) return entry.value();
    }
    return std::nullopt;
}

/// The IR version that was current when an opset came out.
int ir_version_for(int opset) {
    constexpr int oldest = 4;  // the first to allow initializers that are no inputs
    constexpr std::array first_opsets_of_later_versions{10, 11, 12, 15, 19, 21, 23, 24, 25};
    return oldest +
           std::ranges::count_if(first_opsets_of_later_versions, [&](int first) { return first <= opset; });
}

constexpr int recipe_version = 1;
constexpr std::string_view version_key = "ortrain.recipe.version";
constexpr std::string_view source_key = "ortrain.recipe.source";
constexpr std::string_view settings_key = "ortrain.recipe.settings";
constexpr std::string_view checksum_key = "ortrain.recipe.checksum";
constexpr std::string_view values_key = "ortrain.recipe.values";

/// The initializers that are inputs too, in the order of their names.
std::vector<std::string> parameters_of(const StoredModel& training_graph, const OnnxGraph& decoded) {
    std::set<std::string> names;
    for (const auto& input : training_graph.proto().graph().input()) {
        if (decoded.initializers.contains(input.name())) names.insert(input.name());
    }
    return {names.begin(), names.end()};
}

/// Whether the entry is there, and fits the graph as it is now.
bool has_digest(const StoredModel& training_graph, std::string_view key, decltype(digest_of_graph) digest) {
    const OnnxGraph graph = decode(training_graph).graph;
    return find_entry(training_graph.proto().metadata_props(), key) ==
           digest(graph, parameters_of(training_graph, graph));
}

std::string checksum(const std::string& source, const std::string& settings) {
    return fmt::format("{:08x}",
                       static_cast<uint32_t>(absl::ExtendCrc32c(absl::ComputeCrc32c(source), settings)));
}

/// Takes the source's tensors out of the recipe, by saying where in the training graph they are.
class Stripper {
public:
    Stripper(StoredModel& training_graph, const std::map<const std::byte*, Weight::Tie>& parameters)
        : graph_(training_graph), parameters_(parameters) {
        const onnx::GraphProto& graph = training_graph.proto().graph();
        std::set<std::string_view> inputs;
        for (const auto& input : graph.input()) inputs.insert(input.name());
        for (const TensorProto& tensor : graph.initializer()) {
            const Tensor& value = *training_graph.payload(tensor);
            if (!inputs.contains(names_.take(tensor.name())))
                constants_.insert({value.size(), {tensor.name(), value}});
        }
    }

    void strip(TensorProto& tensor, const StoredModel& source) {
        const Tensor* payload = source.payload(tensor);
        if (!payload) return;
        const bool is_typed = to_onnx_type(payload->dtype()) == tensor.data_type();
        // Uniform weights are untied for being so. They must come back uniform, whatever becomes of the
        // graph's.
        if (is_typed && is_uniform(*payload)) {
            tensor.set_raw_data(payload->bytes().data(), size_of(payload->dtype()));
            tensor.clear_external_data();
            add_entry(*tensor.mutable_external_data(), "fill", "");
        } else if (const std::optional<Weight::Tie> holder = find_holder(*payload)) {
            tensor.clear_external_data();
            add_entry(*tensor.mutable_external_data(), holder->transposed ? "transpose" : "initializer",
                      holder->to);
        } else {
            source.embed(tensor);
        }
    }

private:
    std::optional<Weight::Tie> find_holder(const Tensor& payload) {
        if (const auto found = parameters_.find(payload.bytes().data()); found != parameters_.end())
            return found->second;
        if (payload.bytes().size() < least_shared_bytes) return std::nullopt;
        for (auto [same_size, end] = constants_.equal_range(payload.size()); same_size != end; ++same_size) {
            const auto& [name, value] = same_size->second;
            if (value.reshaped(payload.shape()) == payload) return Weight::Tie{name};
        }
        if (payload.bytes().size() <= most_embedded_bytes) return std::nullopt;

        // Metadata has to be parsed and decoded, and counts towards the 2 GB. An initializer can be mapped.
        TensorProto& spare = *graph_.proto().mutable_graph()->add_initializer();
        spare.set_name(names_.take("ortrain.recipe.tensor"));
        graph_.assign(spare, payload);
        return Weight::Tie{spare.name()};
    }

    static constexpr size_t least_shared_bytes = 1024;
    static constexpr size_t most_embedded_bytes = 1 << 20;

    StoredModel& graph_;
    const std::map<const std::byte*, Weight::Tie>& parameters_;
    std::multimap<int64_t, std::pair<std::string, Tensor>> constants_;  // by size
    UniqueNames names_;
};

/// Undoes Stripper::strip().
void restore(TensorProto& tensor, StoredModel& source, const std::map<std::string, Tensor>& initializers) {
    if (tensor.external_data().empty()) return source.adopt(tensor);
    const std::string how = tensor.external_data(0).key();
    const std::string name = tensor.external_data(0).value();
    Tensor value;
    if (how == "fill") {
        value = Tensor(from_onnx_type(tensor.data_type()), {tensor.dims().begin(), tensor.dims().end()});
        const std::span element = std::as_bytes(std::span(tensor.raw_data()));
        if (std::ssize(element) != size_of(value.dtype()))
            throw bad_input("it has no value to be filled with");
        for (auto next = value.bytes().begin(); next != value.bytes().end();)
            next = std::ranges::copy(element, next).out;
    } else {
        const auto held = initializers.find(name);
        if (held == initializers.end()) throw bad_input("the initializer '{}' is missing", name);
        value = held->second;
        if (how == "transpose" && value.rank() == 2) value = transposed(value);
        if (is_float(value.dtype())) value = value.cast(from_onnx_type(tensor.data_type()));
    }
    // As it is where it can be, so that it stays mapped.
    if (to_onnx_type(value.dtype()) == tensor.data_type() && std::ranges::equal(value.shape(), tensor.dims()))
        return source.assign(tensor, value);
    const auto owner = std::make_shared<Tensor>(value);
    source.adopt(tensor, {owner, value.bytes().data()}, value.bytes().size());
}

StoredRecipe parse_recipe(const StoredModel& training_graph) {
    const Entries& metadata = training_graph.proto().metadata_props();
    const std::string text = find_entry(metadata, source_key).value_or("");
    StoredRecipe recipe{.settings = find_entry(metadata, settings_key).value_or("")};
    if (find_entry(metadata, checksum_key) != checksum(text, recipe.settings))
        throw bad_input("its checksum differs");
    std::string bytes;
    if (!absl::Base64Unescape(text, &bytes) || !recipe.source.proto().ParseFromString(bytes)) {
        throw bad_input("its model cannot be parsed");
    }
    recipe.source.path = training_graph.path;
    recipe.source.external_files = training_graph.external_files;

    const onnx::GraphProto& graph = training_graph.proto().graph();
    std::map<std::string, Tensor> initializers;
    for (const TensorProto& tensor : graph.initializer()) {
        const TensorOrUnreadable value = training_graph.value(tensor);
        if (const auto* readable = std::get_if<Tensor>(&value)) initializers[tensor.name()] = *readable;
    }
    for (const auto& input : graph.input()) {
        if (const auto found = initializers.find(input.name()); found != initializers.end())
            recipe.parameters.insert(*found);
    }
    for (const auto& [tensor, by] : tensors_of(recipe.source.proto())) {
        try {
            restore(*tensor, recipe.source, initializers);
        } catch (const Error&) {
            throw bad_input("the graph no longer holds the tensor '{}' as it did", tensor->name());
        }
    }
    return recipe;
}

}  // namespace

StoredModel encode(const OnnxGraph& graph, const std::vector<std::string>& overridable) {
    StoredModel model;
    Encoder encoder{model};
    onnx::ModelProto& proto = model.proto();
    encoder.encode_graph(graph, "training", *proto.mutable_graph());
    for (const std::string& name : overridable) {
        const auto initializer = graph.initializers.find(name);
        ensure(initializer != graph.initializers.end(), "only an initializer can be overridable");
        const Tensor& value = initializer->second;
        encode_value({name, Type{value.dtype(), to_shape(value.shape())}},
                     *proto.mutable_graph()->add_input());
    }
    for (const auto& [domain, version] : encoder.opsets) {
        onnx::OperatorSetIdProto& opset = *proto.add_opset_import();
        opset.set_domain(domain);
        opset.set_version(version);
    }
    constexpr int first_with_node_metadata = 10;
    proto.set_ir_version(std::max(ir_version_for(encoder.opsets[""]),
                                  encoder.has_node_metadata ? first_with_node_metadata : 0));
    proto.set_producer_name("ortrain");
    return model;
}

void add_recipe(StoredModel& training_graph, StoredModel source, const std::string& settings,
                const std::map<const std::byte*, Weight::Tie>& parameters) {
    Stripper stripper(training_graph, parameters);
    for (const HeldTensor& held : tensors_of(source.proto())) stripper.strip(*held.tensor, source);
    const std::string text = absl::Base64Escape(source.proto().SerializeAsString());

    Entries& metadata = *training_graph.proto().mutable_metadata_props();
    add_entry(metadata, version_key, std::to_string(recipe_version));
    add_entry(metadata, settings_key, settings);
    add_entry(metadata, source_key, text);
    add_entry(metadata, checksum_key, checksum(text, settings));

    const OnnxGraph graph = decode(training_graph).graph;
    const std::vector<std::string> names = parameters_of(training_graph, graph);
    add_entry(metadata, graph_digest_key, digest_of_graph(graph, names));
    add_entry(metadata, values_key, digest_of_values(graph, names));
}

bool is_as_built(const StoredModel& training_graph) {
    return has_digest(training_graph, graph_digest_key, digest_of_graph) &&
           has_digest(training_graph, values_key, digest_of_values);
}

Error edited_graph() {
    return bad_input(
        "its nodes or constants were edited after build-grad, and ortrain trains the model in its recipe, "
        "which lacks the edit; "
        "make the edit in the original model, and run build-grad again");
}

std::optional<StoredRecipe> read_recipe(const StoredModel& training_graph) {
    const std::optional<std::string> written =
        find_entry(training_graph.proto().metadata_props(), version_key);
    if (!written) return std::nullopt;
    int version = 0;
    const bool is_number = absl::SimpleAtoi(*written, &version);
    if (is_number && version > recipe_version) {
        throw unsupported(
            "its recipe has format {}, and this ortrain reads {}; upgrade ortrain, or run build-grad again "
            "on the original model",
            version, recipe_version);
    }
    if (find_entry(training_graph.proto().metadata_props(), graph_digest_key) &&
        !has_digest(training_graph, graph_digest_key, digest_of_graph))
        throw edited_graph();
    try {
        if (!is_number || version < 1) throw bad_input("its format is '{}'", *written);
        return parse_recipe(training_graph);
    } catch (const Error& error) {
        throw bad_input("its recipe is damaged: {}; run build-grad again on the original model",
                        error.what());
    }
}

}  // namespace ortrain
