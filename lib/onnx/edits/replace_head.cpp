#include <fmt/ranges.h>

#include "onnx/edits/head_design.h"
#include "onnx/edits/layers.h"

namespace ortrain {
namespace {

/// The last linear layer, and the nodes from there to the target.
struct OldHead {
    Layer layer;
    std::vector<Dataflow::Reader> tail;  ///< in order, each with the input by which the scores arrive

    bool is_convolution() const { return layer.is_convolution(); }
};

size_t bias_slot(const OnnxNode& layer) { return has_packed_weight(layer) ? 5 : 2; }

bool pools(const OnnxNode& node) {
    return is_one_of(node, {"GlobalAveragePool", "GlobalMaxPool", "AveragePool", "ReduceMean"});
}

/// The input that holds a head's scores, where the node may follow a head.
std::optional<size_t> slot_of_scores(const OnnxNode& node, const Layers& layers, bool is_pooled_later) {
    if (!has_input(node, 0)) return std::nullopt;
    if (is_one_of(node, {"Add", "Mul", "Div"}) && node.inputs.size() == 2) {
        const size_t slot = layers.flow().varies(node.inputs[0]) ? 0 : 1;
        const std::string& other = node.inputs[1 - slot];
        const std::optional<Trail> factor = layers.trace(other);
        const bool fits =
            node.op_type == "Add" ? !layers.flow().varies(other) : factor && factor->stored.size() == 1;
        return fits ? std::optional(slot) : std::nullopt;
    }
    // SqueezeNet rectifies its scores before it pools them.
    const bool passes = pools(node) || (node.op_type == "Relu" && is_pooled_later) ||
                        is_one_of(node, {"Softmax", "LogSoftmax", "Sigmoid", "Identity", "Dropout", "Cast",
                                         "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose", "Resize",
                                         "Upsample", "QuantizeLinear", "DequantizeLinear"});
    return passes ? std::optional<size_t>(0) : std::nullopt;
}

OldHead find_old_head(const Layers& layers, const std::string& target) {
    std::vector<Dataflow::Reader> tail;
    bool is_pooled = false;
    const OnnxNode* node = layers.flow().producer(target);
    while (node) {
        const std::optional<Layer> layer = layers.as_layer(*node);
        const size_t bias = bias_slot(*node);
        if (layer && !(has_input(*node, bias) && layers.flow().varies(node->inputs[bias])))
            return {*layer, {tail.rbegin(), tail.rend()}};
        const std::optional<size_t> slot = slot_of_scores(*node, layers, is_pooled);
        if (!slot) break;
        is_pooled |= pools(*node);
        tail.push_back({node, *slot});
        node = layers.flow().producer(node->inputs[*slot]);
    }
    throw bad_input(
        "--new-head finds no linear layer to replace: '{}' comes from {}; add --pool mean or --pool cls to "
        "put a head on top of it, or name the old head's result with --target",
        target, node ? fmt::format("node '{}' ({})", node->name, node->op_type) : "no layer");
}

class HeadReplacer {
public:
    HeadReplacer(const Decoded& model, const HeadOptions& options)
        : model_(model),
          options_(options),
          layers_(model.graph),
          old_(find_old_head(layers_, options.target)),
          writer_(model.graph, model.opset) {
        writer_.set_scope(std::string(head_scope));
        edit_.head = {options.target, layers_.module_name(old_.layer)};
    }

    HeadEdit run() && {
        const Layer& layer = old_.layer;
        edit_.notes.push_back(fmt::format("new head: node '{}' ({}) has {} fresh outputs in place of {}",
                                          layer.node->name, layer.node->op_type, options_.outputs,
                                          layer.outputs));
        replace_layer();
        for (const auto& [node, slot] : old_.tail) adapt(*node, slot);

        Patch& patch = writer_.patch();
        changed_.insert(layer.node->outputs[0]);
        patch.reshaped = dependent_values(model_.graph, changed_);
        choose_outputs(patch);
        find_unused(model_.graph, patch);
        edit_.patch = std::move(patch);
        return std::move(edit_);
    }

private:
    /// Whether the new tensor can take the old one's place and name, with the nodes that prepare it.
    bool is_reusable(const Trail& old) const {
        const auto home = model_.homes.find(old.name());
        return !old.shared && !old.quantized && home != model_.homes.end() && home->second.graph == 0;
    }

    /// Stores a fresh weight or bias, and returns the name that the layer reads it by.
    std::string store(std::string_view member, std::string& name, const Trail& old, const Extents& shape) {
        const bool reuses = is_reusable(old);
        const std::string_view module = edit_.head.module.empty() ? usual_head_module : edit_.head.module;
        name = reuses ? old.name() : writer_.fresh_name(fmt::format("{}.{}", module, member));
        writer_.patch().initializers[name] =
            initial_values(reuses ? old.stored.dtype() : old.dtype, shape, old_.layer.inputs, member);
        changed_.insert(name);
        return reuses ? old.values.back() : name;
    }

    std::string fresh_weight() {
        const Layer& layer = old_.layer;
        const bool is_packed = has_packed_weight(*layer.node);
        const bool loses_transpose = layer.weight.transposed && !is_reusable(layer.weight);
        edit_.head.by_rows = !is_packed && layer.by_rows != loses_transpose;
        Extents shape = old_.is_convolution() ? layer.weight.stored.shape() : Extents(2, layer.inputs);
        shape[edit_.head.by_rows ? 0 : 1] = options_.outputs;
        return store("weight", edit_.head.weight, layer.weight, shape);
    }

    /// `shape` is for where the old bias does not tell it.
    std::string fresh_bias(const std::string& old_bias, Extents shape) {
        Trail old = layers_.trace(old_bias).value_or(Trail{{""}, {}, old_.layer.weight.dtype});
        Extents stored = old.stored.shape();
        if (old.stored.size() == old_.layer.outputs && !old.transposed && change_count(stored)) {
            shape = stored;
        } else {
            old.shared = true;
        }
        return store("bias", edit_.head.bias, old, shape);
    }

    void replace_layer() {
        const OnnxNode& old = *old_.layer.node;
        OnnxNode node = old;
        node.inputs[old_.layer.slot] = fresh_weight();
        node.attributes.erase("alpha");
        node.attributes.erase("beta");
        const size_t bias = bias_slot(old);
        if (has_input(old, bias)) {
            node.inputs[bias] =
                fresh_bias(old.inputs[bias],
                           old_.layer.slot == 0 ? Extents{options_.outputs, 1} : Extents{options_.outputs});
        }
        if (has_packed_weight(old)) {
            const std::string scores = writer_.add("MatMul", {node.inputs[0], node.inputs[1]});
            if (has_input(old, bias)) writer_.add("Add", {scores, node.inputs[bias]});
        } else {
            writer_.add_copy(std::move(node));
        }
        writer_.replace(old);
    }

    void adapt(const OnnxNode& old, size_t slot) {
        if (old_.layer.outputs == 1 && options_.outputs > 1 && is_one_of(old, {"Squeeze", "Reshape"})) {
            throw bad_input(
                "--new-head: node '{}' ({}) reshapes the old head's one output, and cannot take {}; add "
                "--target '{}'",
                old.name, old.op_type, options_.outputs, old.inputs[0]);
        }
        OnnxNode node = old;
        if (is_one_of(old, {"QuantizeLinear", "DequantizeLinear"}) ||
            (old.op_type == "Add" && !edit_.head.bias.empty())) {
            // The old scores' range means nothing for the new ones, and one bias is enough.
            writer_.add("Identity", {old.inputs[slot]});
            return writer_.replace(old);
        }
        if (old.op_type == "Add") {
            Extents shape(old_.is_convolution() ? old_.layer.weight.stored.rank() - 1 : 1, 1);
            shape[0] = options_.outputs;
            node.inputs[1 - slot] = fresh_bias(old.inputs[1 - slot], shape);
        } else {
            const size_t sizes = old.op_type == "Reshape" ? 1 : 3;
            if (!is_one_of(old, {"Reshape", "Resize"}) || !has_input(old, sizes)) return;
            const std::optional<std::string> changed = with_new_count(old.inputs[sizes]);
            if (!changed) return;
            node.inputs[sizes] = *changed;
        }
        writer_.add_copy(std::move(node));
        writer_.replace(old);
    }

    /// The positions among `count` sizes, the likeliest for the classes first: another size may be equal.
    std::vector<size_t> class_positions(size_t count) const {
        std::vector<size_t> positions;
        for (size_t i = 1; i <= count; ++i)
            positions.push_back(old_.is_convolution() ? i % count : count - i);
        return positions;
    }

    /// Puts the new number of outputs where the sizes have the old one. False where they do not.
    template <class Size>
    bool change_count(std::vector<Size>& sizes) const {
        for (const size_t position : class_positions(sizes.size())) {
            if (sizes[position] != old_.layer.outputs) continue;
            sizes[position] = options_.outputs;
            return true;
        }
        return false;
    }

    /// Puts the new count into sizes that the graph stores or assembles. Others may read those, so this makes
    /// a copy.
    std::optional<std::string> with_new_count(const std::string& sizes, int steps_left = 4) {
        if (const Tensor* stored = layers_.stored(sizes)) {
            Extents numbers = stored->integers();
            if (!change_count(numbers)) return std::nullopt;
            return writer_.constant(Tensor::of(stored->shape(), numbers).cast(stored->dtype()));
        }
        const OnnxNode* node = layers_.flow().producer(sizes);
        if (!node || !has_input(*node, 0) || steps_left == 0 ||
            !is_one_of(*node, {"Concat", "Unsqueeze", "Reshape", "Cast", "Identity"}))
            return std::nullopt;
        for (const size_t slot : class_positions(node->op_type == "Concat" ? node->inputs.size() : 1)) {
            const std::optional<std::string> part = with_new_count(node->inputs[slot], steps_left - 1);
            if (!part) continue;
            OnnxNode copy = *node;
            copy.name.clear();
            copy.inputs[slot] = *part;
            return writer_.add_copy(std::move(copy));
        }
        return std::nullopt;
    }

    bool is_in_head(std::string_view value) const {
        return value == result_of(*old_.layer.node) ||
               std::ranges::any_of(old_.tail, [&](const auto& reader) {
                   return value == result_of(*reader.node) && reader.node->op_type != "QuantizeLinear";
               });
    }

    /// An output that the head's scores lead to, as it now is. Nothing unless it is the scores or their best.
    std::optional<OnnxValue> adapted(OnnxValue output) const {
        bool has_classes = true;
        for (std::string_view value = output.name; !is_in_head(value);) {
            const OnnxNode* node = layers_.flow().producer(value);
            if (!node || !has_input(*node, 0) ||
                !is_one_of(*node, {"Softmax", "LogSoftmax", "Sigmoid", "Cast", "Identity", "ArgMax"}))
                return std::nullopt;
            has_classes &= node->op_type != "ArgMax";
            value = node->inputs[0];
        }
        if (has_classes && output.type) change_count(output.type->shape);
        return output;
    }

    OnnxValue new_target() const {
        const std::optional<Type> declared = declared_type(model_.graph, options_.target);
        Type type = declared ? *declared : inferred_type(model_.graph, options_);
        const auto is_open = [](const Dim& dim) { return !dim.is_constant(); };
        const bool may_hold_them =
            !type.shape.empty() && std::any_of(type.shape.begin() + 1, type.shape.end(), is_open);
        if (change_count(type.shape) || may_hold_them) return {options_.target, type};
        throw bad_input(
            "--new-head: '{}' is {}, with no axis for the {} outputs of its last layer; add --target '{}'",
            options_.target, type, old_.layer.outputs, result_of(*old_.layer.node));
    }

    void choose_outputs(Patch& patch) {
        patch.outputs = {new_target()};
        std::vector<std::string> dropped;
        for (const OnnxValue& output : model_.graph.outputs) {
            if (output.name == options_.target) continue;
            if (const auto kept = patch.reshaped.contains(output.name) ? adapted(output) : output) {
                patch.outputs.push_back(*kept);
            } else {
                dropped.push_back(output.name);
            }
        }
        if (!dropped.empty()) {
            edit_.notes.push_back(fmt::format("outputs that only fit the old head are left out: '{}'",
                                              fmt::join(dropped, "', '")));
        }
    }

    const Decoded& model_;
    const HeadOptions& options_;
    Layers layers_;
    OldHead old_;
    PatchWriter writer_;
    std::set<std::string> changed_;
    HeadEdit edit_;
};

}  // namespace

HeadEdit replace_head(const Decoded& model, const HeadOptions& options) {
    return HeadReplacer(model, options).run();
}

}  // namespace ortrain
