#include "onnx/edits/lora.h"

#include <fmt/ranges.h>

#include "base/glob.h"
#include "base/wording.h"
#include "onnx/edits/layers.h"
#include "onnx/weights/values.h"

namespace ortrain {
namespace {

constexpr std::string_view a_ending = ".lora_A";
constexpr std::string_view b_ending = ".lora_B";

/// The layers that multiply by one weight in the same way, and so share an adapter.
struct Group {
    std::vector<Layer> layers;
    Names tensors;  ///< the weight and its tied copies
    Names names;    ///< all that a pattern may call it
    bool is_head = false;

    bool is_convolution() const { return layers.front().is_convolution(); }
};

bool is_factor_of_an_adapter(const std::string& name) {
    return name.find(a_ending) != std::string::npos || name.find(b_ending) != std::string::npos;
}

std::vector<Group> find_groups(const Layers& layers, const std::vector<Weight>& weights,
                               const NewHead* head) {
    std::map<std::string_view, const Weight*> by_name;
    std::map<std::string, Group> families;  // by the name of the original
    for (const Weight& weight : weights) {
        by_name[weight.name] = &weight;
        Group& family = families[weight.tie ? weight.tie->to : weight.name];
        family.tensors.push_back(weight.name);
        family.names.insert(family.names.end(), {weight.name, weight.recovered_name});
    }

    std::vector<Group> groups;
    std::map<std::pair<std::string, bool>, size_t> numbers;  // by the original, and whether it lies by rows
    for (const OnnxNode* node : layers.flow().nodes()) {
        const std::optional<Layer> layer = layers.as_layer(*node);
        if (!layer) continue;
        const std::string& name = layer->weight.name();
        const Weight* weight = by_name.contains(name) ? by_name.at(name) : nullptr;
        const bool is_learnt = weight ? weight->role == Weight::Role::Parameter : layer->weight.quantized;
        if (!is_learnt || is_factor_of_an_adapter(name) || (head && name == head->weight)) continue;

        const Weight::Tie original = weight && weight->tie ? *weight->tie : Weight::Tie{name};
        const auto [entry, is_new] =
            numbers.try_emplace({original.to, layer->by_rows != original.transposed}, groups.size());
        if (is_new) groups.push_back(families[original.to]);
        Group& group = groups[entry->second];
        group.layers.push_back(*layer);
        group.names.insert(group.names.end(), {layers.weight_name(*layer), name, layers.module_name(*layer)});
        std::erase(group.names, "");
    }
    return groups;
}

/// The layers whose results are the model's answers.
void add_heads(const std::string& output, const Layers& layers, std::set<const OnnxNode*>& heads) {
    for (const std::string& value : layers.tail_of(output)) {
        const OnnxNode* node = layers.flow().producer(value);
        if (layers.as_layer(*node)) heads.insert(node);
        if (node->op_type != "If") continue;
        const size_t slot = std::ranges::find(node->outputs, value) - node->outputs.begin();
        for (const OnnxGraph* branch : subgraphs_of(*node)) {
            if (slot < branch->outputs.size()) add_heads(branch->outputs[slot].name, layers, heads);
        }
    }
}

/// A cache of keys and values is no answer.
void mark_heads(std::vector<Group>& groups, const OnnxGraph& graph, const Layers& layers) {
    std::set<const OnnxNode*> heads;
    for (const OnnxValue& output : graph.outputs) {
        if (!output.name.starts_with("present")) add_heads(output.name, layers, heads);
    }
    for (Group& group : groups) {
        group.is_head =
            std::ranges::any_of(group.layers, [&](const Layer& layer) { return heads.contains(layer.node); });
    }
}

bool matches(const std::string& pattern, const Group& group) {
    if (pattern == "all") return !group.is_head;
    return std::ranges::any_of(group.names,
                               [&](const std::string& name) { return matches_glob(pattern, name); });
}

std::string display_name(const Layer& layer, const Layers& layers) {
    const std::string name = layers.weight_name(layer);
    return name.empty() ? layer.weight.name() : name;
}

/// A pattern reaches convolutions only where it matches no linear layer.
std::vector<const Group*> chosen_by(const std::string& pattern, const std::vector<Group>& groups,
                                    const Layers& layers) {
    for (const bool convolutions : {false, true}) {
        std::vector<const Group*> chosen;
        for (const Group& group : groups) {
            if (group.is_convolution() == convolutions && matches(pattern, group)) chosen.push_back(&group);
        }
        if (!chosen.empty()) return chosen;
    }
    Names known;
    for (const Group& group : groups) known.push_back(display_name(group.layers.front(), layers));
    if (pattern == "all" && !known.empty())
        throw bad_input(
            "--lora all leaves out the head, which is the model's only linear layer; use --lora '*'");
    const Names near = near_names(pattern, known);
    throw bad_input("--lora '{}' matches no weight of a MatMul, a Gemm or a Conv without groups; {}", pattern,
                    !near.empty() ? fmt::format("did you mean '{}'?", fmt::join(near, "' or '"))
                    : !known.empty()
                        ? fmt::format("the model has {}, such as '{}'", known.size(), known.front())
                        : "the model has none, so choose what to train with --train");
}

/// Whether anything but the group's layers would see a change of its weight.
bool has_other_readers(const Group& group, const Layers& layers) {
    std::set<std::string, std::less<>> values(group.tensors.begin(), group.tensors.end());
    for (const Layer& layer : group.layers)
        values.insert(layer.weight.values.begin(), layer.weight.values.end());
    const auto is_own = [&](const Dataflow::Reader& reader) {
        return is_one_of(*reader.node, {"Shape", "Size"}) || values.contains(result_of(*reader.node)) ||
               std::ranges::any_of(group.layers, [&](const Layer& layer) {
                   return layer.node == reader.node && layer.slot == reader.slot;
               });
    };
    return std::ranges::any_of(values, [&](const std::string& value) {
        return layers.is_output(value) || !std::ranges::all_of(layers.flow().readers(value), is_own);
    });
}

/// Writes the branch of one layer.
class Branch {
public:
    Branch(PatchWriter& writer, const Layer& layer, const Adapter& adapter, DType dtype)
        : writer_(writer), layer_(layer), node_(*layer.node), adapter_(adapter), dtype_(dtype) {}

    void write() {
        const double scale = adapter_.scale * attribute_or(node_, "alpha", 1.0);
        if (node_.op_type == "FusedGemm") {
            write_as_addend(scale);
        } else if (node_.op_type == "FusedConv") {  // whose fourth input is added before its activation
            OnnxNode node = node_;
            node.inputs.resize(4);
            node.inputs[3] = low_rank_conv(scale);
            writer_.add_copy(std::move(node));
        } else {
            const std::string base = writer_.add_copy(node_);
            writer_.add("Add",
                        {base, layer_.is_convolution() ? low_rank_conv(scale) : low_rank_matmul(scale)});
        }
        writer_.replace(node_);
    }

private:
    /// The node applies an activation, so the branch has to go in with its bias.
    void write_as_addend(double scale) {
        OnnxNode node = node_;
        const double beta = attribute_or(node, "beta", 1.0);
        const bool has_bias = has_input(node, 2) && beta != 0;
        const std::string branch = low_rank_matmul(has_bias ? scale / beta : scale);
        node.inputs.resize(3);
        node.inputs[2] = has_bias ? writer_.add("Add", {branch, node.inputs[2]}) : branch;
        if (!has_bias) node.attributes.erase("beta");
        writer_.add_copy(std::move(node));
    }

    /// The scale goes between the two matmuls, where there are the fewest numbers.
    std::string low_rank_matmul(double scale) {
        const std::string x = writer_.cast(node_.inputs[1 - layer_.slot], layer_.weight.dtype, dtype_);
        const std::string narrow = scaled(first_matmul(x), scale);
        return writer_.cast(writer_.add("MatMul", operands(narrow, adapter_.b)), dtype_, layer_.weight.dtype);
    }

    /// A slides as the layer's own kernel does, and B mixes its channels.
    std::string low_rank_conv(double scale) {
        const auto kernel = [&](const std::string& factor, const Extents& shape) {
            return writer_.add("Reshape", {writer_.add("Transpose", {factor}),
                                           writer_.constant(Tensor::of({std::ssize(shape)}, shape))});
        };
        Extents down = layer_.weight.stored.shape();
        Extents up(down.size(), 1);
        up[0] = layer_.outputs;
        down[0] = up[1] = -1;
        PatchWriter::Attributes sliding = node_.attributes;
        std::erase_if(sliding, [](const auto& entry) { return entry.first.starts_with("activation"); });
        const std::string x = writer_.cast(node_.inputs[0], layer_.weight.dtype, dtype_);
        const std::string narrow = scaled(writer_.add("Conv", {x, kernel(adapter_.a, down)}, sliding), scale);
        return writer_.cast(writer_.add("Conv", {narrow, kernel(adapter_.b, up)}), dtype_,
                            layer_.weight.dtype);
    }

    std::string scaled(const std::string& x, double scale) {
        return scale == 1 ? x : writer_.add("Mul", {x, writer_.constant(Tensor::scalar(dtype_, scale))});
    }

    /// The branch's first matmul rearranges the activations as the layer does.
    std::string first_matmul(const std::string& x) {
        const std::string side = layer_.slot == 1 ? "A" : "B";
        if (node_.op_type == "FusedMatMul") {
            OnnxNode node{"", node_.domain, node_.op_type, node_.opset, operands(x, adapter_.a)};
            for (const std::string& flag : {"trans" + side, "transBatch" + side}) {
                if (has_flag(node_, flag)) node.attributes[flag] = int64_t{1};
            }
            return writer_.add_copy(std::move(node));
        }
        return writer_.add(
            "MatMul",
            operands(has_flag(node_, "trans" + side) ? writer_.add("Transpose", {x}) : x, adapter_.a));
    }

    Names operands(const std::string& x, const std::string& factor) {
        return layer_.slot == 1 ? Names{x, factor} : Names{writer_.add("Transpose", {factor}), x};
    }

    PatchWriter& writer_;
    const Layer& layer_;
    const OnnxNode& node_;
    const Adapter& adapter_;
    DType dtype_;
};

/// Adds the group's factors and branches to the writer's patch.
Adapter write_adapter(const Group& group, const Layers& layers, const LoraOptions& options,
                      PatchWriter& writer) {
    const Layer& first = group.layers.front();
    const std::string module = layers.module_name(first);
    const std::string stem = module.empty() ? display_name(first, layers) : module;
    const bool is_one_module = std::ranges::all_of(
        group.layers, [&](const Layer& layer) { return layers.module_name(layer) == module; });
    Adapter adapter{is_one_module ? module : "", writer.fresh_name(fmt::format("{}{}", stem, a_ending)),
                    writer.fresh_name(fmt::format("{}{}", stem, b_ending)),
                    options.alpha / static_cast<double>(options.rank)};
    if (first.is_convolution()) adapter.kernel = first.weight.stored.shape();

    // As in PEFT, the branch of a layer in fp16 or bf16 is in float32.
    const DType dtype = first.weight.dtype == DType::F64 ? DType::F64 : DType::F32;
    auto& initializers = writer.patch().initializers;
    initializers[adapter.a] = initial_values(dtype, {first.inputs, options.rank}, first.inputs, adapter.a);
    initializers[adapter.b] = Tensor(dtype, {options.rank, first.outputs});
    writer.set_scope(stem + "/lora");
    for (const Layer& layer : group.layers) {
        Branch(writer, layer, adapter, dtype).write();
        if (std::ranges::count(adapter.holders, layer.weight.name(), &Adapter::Holder::name) == 0)
            adapter.holders.push_back({layer.weight.name(), layer.by_rows});
    }
    return adapter;
}

void note_kept(const Names& weights, std::string_view why, Names& notes) {
    if (weights.empty()) return;
    notes.push_back(fmt::format(
        "adapters of {} cannot be merged, and stay in the trained model as nodes: {}{}", why, weights.front(),
        weights.size() > 1 ? fmt::format(" and {} more", weights.size() - 1) : ""));
}

}  // namespace

LoraEdit design_adapters(const Decoded& model, const std::vector<Weight>& weights, const NewHead* head,
                         const LoraOptions& options) {
    const Layers layers(model.graph);
    std::vector<Group> groups = find_groups(layers, weights, head);
    mark_heads(groups, model.graph, layers);
    std::set<const Group*> chosen;
    for (const std::string& pattern : options.patterns)
        std::ranges::copy(chosen_by(pattern, groups, layers), std::inserter(chosen, chosen.end()));
    const bool has_convolutions = std::ranges::any_of(chosen, &Group::is_convolution);
    const int64_t candidates =
        has_convolutions ? std::ssize(groups) : std::ranges::count(groups, false, &Group::is_convolution);

    LoraEdit edit;
    PatchWriter writer(model.graph, model.opset);
    Names quantized;
    Names shared;
    for (const Group& group : groups) {
        if (!chosen.contains(&group)) continue;
        const bool is_quantized =
            std::ranges::any_of(group.layers, [](const Layer& layer) { return layer.weight.quantized; });
        Adapter& adapter = edit.adapters.emplace_back(write_adapter(group, layers, options, writer));
        adapter.is_merged = !is_quantized && !has_other_readers(group, layers);
        if (!adapter.is_merged)
            (is_quantized ? quantized : shared).push_back(display_name(group.layers.front(), layers));
        Patch& patch = adapter.is_merged ? edit.merged : edit.kept;
        patch.replacements.merge(writer.patch().replacements);
        patch.initializers.merge(writer.patch().initializers);
    }
    edit.notes.push_back(fmt::format(
        "LoRA: {} of the {} {}layers' weights get adapters, of rank {} and alpha {}", edit.adapters.size(),
        candidates, has_convolutions ? "" : "linear ", options.rank, options.alpha));
    note_kept(quantized, "quantized weights", edit.notes);
    note_kept(shared, "weights that are tied to other uses", edit.notes);
    return edit;
}

Amendment merging(const Tensor& a, const Tensor& b, double scale, bool by_rows, DType dtype) {
    return [=](std::span<std::byte> piece, int64_t offset) {
        // The weight gains left * right.
        const Tensor left = by_rows ? transposed(b) : a;
        const std::vector<double> right = (by_rows ? transposed(a) : b).numbers();
        const int64_t rank = left.shape()[1];
        const int64_t columns = std::ssize(right) / rank;
        const int64_t width = size_of(dtype);
        std::vector<double> gains(columns);
        for (int64_t done = 0; done < std::ssize(piece);) {
            const int64_t position = (offset + done) / width;
            std::ranges::fill(gains, 0);
            for (int64_t k = 0; k < rank; ++k) {
                const double factor = scale * left.number(position / columns * rank + k);
                for (int64_t column = 0; column < columns; ++column)
                    gains[column] += factor * right[k * columns + column];
            }
            for (int64_t column = position % columns; column < columns && done < std::ssize(piece);
                 ++column, done += width)
                store_number(dtype, &piece[done], load_number(dtype, &piece[done]) + gains[column]);
        }
    };
}

}  // namespace ortrain
