#include "onnx/edits/yolo_head.h"

#include <cmath>
#include <utility>

#include "onnx/edits/head_design.h"
#include "onnx/edits/layers.h"

namespace ortrain {
namespace {

/// The nearest node of that type, going back through nodes that have no weights to learn.
const OnnxNode* nearest(const Layers& layers, const std::string& value, std::string_view type) {
    const OnnxNode* node = layers.flow().producer(value);
    while (node && node->op_type != type) {
        const auto input = std::ranges::find_if(
            node->inputs, [&](const std::string& each) { return layers.flow().varies(each); });
        if (input == node->inputs.end() || node->op_type == "Sigmoid") return nullptr;
        node = layers.flow().producer(*input);
    }
    return node;
}

/// Adds the convolutions whose results are rearranged into the value. False where it has another source.
bool add_convolutions(const Layers& layers, const std::string& value, std::vector<Layer>& found,
                      int steps_left = 8) {
    constexpr size_t most_layers = 16;
    const OnnxNode* node = layers.flow().producer(value);
    if (!node || !has_input(*node, 0) || steps_left == 0 || found.size() > most_layers) return false;
    if (const std::optional<Layer> layer = layers.as_convolution(*node)) {
        found.push_back(*layer);
        return true;
    }
    const auto add = [&](const std::string& input) {
        return add_convolutions(layers, input, found, steps_left - 1);
    };
    if (node->op_type == "Concat") return std::ranges::all_of(node->inputs, add);
    return is_one_of(*node, {"Reshape", "Transpose", "Split", "Slice", "Identity", "Cast"}) &&
           add(node->inputs[0]);
}

/// The convolutions of each level.
struct Branches {
    std::vector<Layer> distances;
    std::vector<Layer> classes;
    const OnnxNode* sigmoid = nullptr;

    static std::optional<Branches> behind(const Layers& layers, const std::string& value) {
        const OnnxNode* end = layers.flow().producer(value);
        if (end && end->op_type == "Cast" && has_input(*end, 0)) end = layers.flow().producer(end->inputs[0]);
        if (!end || end->op_type != "Concat" || end->inputs.size() != 2) return std::nullopt;
        Branches found{.sigmoid = layers.flow().producer(end->inputs[1])};
        const OnnxNode* softmax = nearest(layers, end->inputs[0], "Softmax");
        if (!softmax || !found.sigmoid || found.sigmoid->op_type != "Sigmoid" || !has_input(*softmax, 0) ||
            !has_input(*found.sigmoid, 0) || !add_convolutions(layers, softmax->inputs[0], found.distances) ||
            !add_convolutions(layers, found.sigmoid->inputs[0], found.classes))
            return std::nullopt;
        if (found.are_joined()) found.take_apart();
        return found.are_alike() ? std::optional(found) : std::nullopt;
    }

private:
    /// Older exporters join each level's two results, and split them again after the levels are joined.
    bool are_joined() const { return std::ranges::equal(distances, classes, {}, &Layer::node, &Layer::node); }

    void take_apart() {
        const std::vector<Layer> both = std::exchange(distances, {});
        classes.clear();
        for (size_t at = 0; at < both.size(); ++at) (at % 2 == 0 ? distances : classes).push_back(both[at]);
    }

    bool are_alike() const {
        const auto agree = [](const std::vector<Layer>& each) {
            return std::ranges::count(each, each.front().outputs, &Layer::outputs) == std::ssize(each);
        };
        return !classes.empty() && distances.size() == classes.size() && agree(distances) && agree(classes) &&
               distances.front().outputs % 4 == 0 && distances.front().outputs > 4;
    }
};

class ClassReplacer {
public:
    ClassReplacer(const Decoded& model, const HeadOptions& options)
        : model_(model),
          options_(options),
          layers_(model.graph),
          old_(Branches::behind(layers_, options.target).value()),
          writer_(model.graph, model.opset) {
        writer_.set_scope(std::string(head_scope));
    }

    HeadEdit run() && {
        for (size_t level = 0; level < old_.classes.size(); ++level) {
            replace_layer(old_.classes[level], level);
            adapt_readers(old_.classes[level].node->outputs[0], options_.outputs);
        }
        Patch& patch = writer_.patch();
        patch.reshaped = dependent_values(model_.graph, changed_);
        const std::optional<Type> declared = declared_type(model_.graph, options_.target);
        Type type =
            declared && declared->shape.size() == 3 ? *declared : inferred_type(model_.graph, options_);
        type.shape.at(1) = 4 + options_.outputs;
        patch.outputs = {{options_.target, type}};
        std::ranges::copy_if(model_.graph.outputs, back_inserter(patch.outputs),
                             [&](const OnnxValue& output) { return !patch.reshaped.contains(output.name); });
        find_unused(model_.graph, patch);
        NewHead head{options_.target, "", fresh_[0], fresh_[1]};
        head.others.assign(fresh_.begin() + 2, fresh_.end());
        return {
            head,
            std::move(patch),
            {fmt::format(
                "new head: the detector has {} fresh classes in place of {}, and keeps its layers of boxes",
                options_.outputs, old_.classes.front().outputs)}};
    }

private:
    /// Under the old tensor's name, if nothing else reads that.
    std::string store(const std::string& old, const std::string& otherwise, Tensor value) {
        const std::optional<Trail> trail = layers_.trace(old);
        const bool reuses =
            trail && !trail->shared && trail->values.size() == 1 && model_.graph.initializers.contains(old);
        const std::string name = fresh_.emplace_back(reuses ? old : writer_.fresh_name(otherwise));
        writer_.patch().initializers[name] = std::move(value);
        changed_.insert(name);
        return name;
    }

    /// Nearly every anchor is background, so the bias starts at the odds of an object (Lin et al., 2017).
    void replace_layer(const Layer& layer, size_t level) {
        constexpr double objects = 5;
        constexpr double finest_anchors = 80 * 80;
        const double anchors = finest_anchors / std::pow(4, level);
        const DType dtype = layer.weight.dtype;
        Extents shape = layer.weight.stored.shape();
        shape.front() = options_.outputs;
        Tensor bias(dtype, {options_.outputs});
        for (int64_t at = 0; at < bias.size(); ++at)
            bias.set_number(at, std::log(objects / (anchors * static_cast<double>(options_.outputs))));

        const std::string module = fmt::format("{}.{}", usual_head_module, level);
        OnnxNode node = *layer.node;
        node.inputs.resize(3);
        node.inputs[1] =
            store(node.inputs[1], module + ".weight", initial_values(dtype, shape, layer.inputs, module));
        node.inputs[2] = store(node.inputs[2], module + ".bias", bias);
        writer_.add_copy(std::move(node));
        writer_.replace(*layer.node);
        changed_.insert(layer.node->outputs[0]);
    }

    /// Mends the sizes on the way from a value with so many channels to the sigmoid.
    void adapt_readers(const std::string& value, int64_t channels) {
        for (const auto& [node, slot] : layers_.flow().readers(value)) {
            if (node == old_.sigmoid || node->op_type == "Shape" || !adapted_.insert(node).second) continue;
            const int64_t distances = old_.distances.front().outputs;
            if (node->op_type == "Split") {
                resize_split(*node, {distances, options_.outputs});
                continue;
            }
            if (node->op_type == "Reshape") {
                writer_.add("Reshape", {value, writer_.constant(Tensor::of({3}, Extents{0, channels, -1}))});
                writer_.replace(*node);
            } else if (!is_one_of(*node, {"Concat", "Identity", "Cast"})) {
                throw unsupported(
                    "--new-head cannot change the classes in node '{}' ({}); export the model with yours",
                    node->name, node->op_type);
            }
            const bool adds_distances =
                node->op_type == "Concat" && attribute_or<int64_t>(*node, "axis", 0) == 1;
            adapt_readers(node->outputs[0], channels + (adds_distances ? distances : 0));
        }
    }

    void resize_split(const OnnxNode& old, const Extents& sizes) {
        constexpr int sizes_are_an_input_since = 13;
        OnnxNode node = old;
        node.attributes.erase("num_outputs");
        node.inputs.resize(1);
        if (model_.opset >= sizes_are_an_input_since) {
            node.inputs.push_back(writer_.constant(Tensor::of({2}, sizes)));
        } else {
            node.attributes["split"] = sizes;
        }
        writer_.patch().replacements[old.outputs[0]] = {node};
    }

    const Decoded& model_;
    const HeadOptions& options_;
    Layers layers_;
    Branches old_;
    PatchWriter writer_;
    std::vector<std::string> fresh_;  ///< each layer's weight, then its bias
    std::set<std::string> changed_;
    std::set<const OnnxNode*> adapted_;
};

}  // namespace

std::optional<YoloHead> YoloHead::behind(const OnnxGraph& graph, const std::string& value) {
    const Layers layers(graph);
    const std::optional<Branches> branches = Branches::behind(layers, value);
    if (!branches) return std::nullopt;
    YoloHead head{{}, branches->classes.front().outputs, branches->distances.front().outputs / 4};
    for (size_t level = 0; level < branches->classes.size(); ++level)
        head.levels.push_back(
            {branches->distances[level].node->outputs[0], branches->classes[level].node->outputs[0]});
    return head;
}

HeadEdit replace_yolo_classes(const Decoded& model, const HeadOptions& options) {
    return ClassReplacer(model, options).run();
}

}  // namespace ortrain
