#include "inputs/evidence/input_stem.h"

#include <cmath>

namespace ortrain {
namespace {

bool is_any_of(const OnnxNode& node, std::initializer_list<std::string_view> types) {
    return std::ranges::count(types, node.op_type) > 0;
}

/// Whether it only moves, picks or interpolates the elements of its first input.
bool moves(const OnnxNode& node) {
    return is_any_of(node, {"Identity",
                            "Dropout",
                            "Cast",
                            "CastLike",
                            "Reshape",
                            "Flatten",
                            "Squeeze",
                            "Unsqueeze",
                            "Transpose",
                            "Slice",
                            "Split",
                            "Gather",
                            "ArrayFeatureExtractor",
                            "Imputer",
                            "Pad",
                            "Resize",
                            "Upsample",
                            "Tile",
                            "Expand",
                            "SpaceToDepth",
                            "CenterCropPad"});
}

/// Follows the input through the nodes, in their order.
class StemFinder {
public:
    StemFinder(const OnnxGraph& graph, const std::string& input, bool with_batch_norm)
        : graph_(graph),
          with_batch_norm_(with_batch_norm),
          reach_{{input, Reach::Moved}, {labels_name, Reach::Mixed}} {}

    Stem find() {
        for (const OnnxNode& node : graph_.nodes) {
            if (!is_any_of(node, {"Shape", "Size"})) visit(node);
        }
        return {{ends_.begin(), ends_.end()}, has_batch_norm_};
    }

private:
    enum class Reach : uint8_t { Moved, Scaled, Mixed };

    void visit(const OnnxNode& node) {
        std::unordered_set<std::string_view> read;
        add_names_read(node, read);
        std::erase_if(read, [&](std::string_view name) { return !reach_.contains(name); });
        if (read.empty()) return;

        Reach reach = effect_of(node);
        for (const std::string_view name : read) reach = std::max(reach, reach_.at(name));
        for (const std::string_view name : read) {
            if (reach == Reach::Mixed && reach_.at(name) == Reach::Scaled) ends_.emplace(name);
        }
        for (const std::string& output : node.outputs) {
            if (!output.empty()) reach_[output] = reach;
        }
        has_batch_norm_ |= reach == Reach::Scaled && node.op_type == "BatchNormalization";
    }

    Reach effect_of(const OnnxNode& node) const {
        const auto is_data = [&](const std::string& name) { return reach_.contains(name); };
        if (node.op_type == "Concat") return Reach::Moved;
        if (std::ranges::count_if(node.inputs, is_data) != 1) return Reach::Mixed;
        if (is_any_of(node, {"Add", "Sub", "Mul"})) return Reach::Scaled;
        if (!is_data(node.inputs.front())) return Reach::Mixed;
        if (is_any_of(node, {"Div", "Scaler", "ImageScaler"})) return Reach::Scaled;
        if (with_batch_norm_ && has_trained_statistics(node, graph_)) return Reach::Scaled;
        return moves(node) ? Reach::Moved : Reach::Mixed;
    }

    const OnnxGraph& graph_;
    bool with_batch_norm_;
    std::map<std::string_view, Reach> reach_;  ///< of each value that depends on the input's elements
    std::set<std::string> ends_;
    bool has_batch_norm_ = false;
};

/// Evenly spaced elements. Their number is prime, so that they fall on every channel.
std::vector<double> some_elements(const std::vector<Tensor>& tensors) {
    constexpr int64_t most = 1021;
    std::vector<double> elements;
    for (const Tensor& tensor : tensors) {
        const int64_t count = std::min(tensor.size(), most);
        for (int64_t at = 0; at < count; ++at) elements.push_back(tensor.number(at * tensor.size() / count));
    }
    return elements;
}

}  // namespace

Stem Stem::of(const Task& task, bool with_batch_norm) {
    std::vector<OnnxValue> inputs = task.needed_inputs();
    std::erase_if(inputs, [](const OnnxValue& input) { return input.name == labels_name; });
    if (inputs.size() != 1) return {};
    return StemFinder(task.model.graph(), inputs.front().name, with_batch_norm).find();
}

std::vector<Affine> measure(const Stem& stem, const Task& task, const Examples& examples, int threads) {
    if (stem.ends.empty()) return {};
    Probe probe(examples, threads, [&](Graph& graph, const ObjectiveOptions& options) {
        return values_named(graph, task, options, stem.ends);
    });
    // A grey image may become three channels, but a table's cell that becomes more is being embedded.
    const int64_t widest = (probe.input().shape().size() > 1 ? 3 : 1) * probe.filled(0).size();
    const auto widens = [&](Value end) { return product(end.shape()).constant() > widest; };
    if (std::ranges::any_of(probe.values(), widens)) return {};

    constexpr double far = 128;  // so that a small gain shows beside its offset, in float16 too
    const std::vector<double> at_zero = some_elements(probe.run(probe.filled(0)));
    const std::vector<double> at_far = some_elements(probe.run(probe.filled(far)));
    std::vector<Affine> maps;
    for (size_t at = 0; at < at_zero.size(); ++at) {
        const Affine map{(at_far[at] - at_zero[at]) / far, at_zero[at]};
        if (map.gain != 0 && std::isfinite(map.gain)) maps.push_back(map);  // padding has none
    }
    const auto is_identity = [](const Affine& map) { return map.gain == 1 && map.offset == 0; };
    const auto reverses = [](const Affine& map) { return map.gain < 0; };
    // A batch norm's own scale may have either sign.
    const bool is_mixed =
        !stem.has_batch_norm && std::ranges::any_of(maps, reverses) && !std::ranges::all_of(maps, reverses);
    if (is_mixed || std::ranges::all_of(maps, is_identity)) return {};
    return maps;
}

bool has_trained_statistics(const OnnxNode& node, const OnnxGraph& graph) {
    if (node.op_type != "BatchNormalization" || node.inputs.size() < 5) return false;
    const auto mean = graph.initializers.find(node.inputs[3]);
    const auto variance = graph.initializers.find(node.inputs[4]);
    if (mean == graph.initializers.end() || variance == graph.initializers.end()) return false;
    // Tracing a fresh model in training mode moves them a little.
    const auto has_left = [](const Tensor& statistic, double initial) {
        return std::ranges::any_of(statistic.numbers(),
                                   [&](double each) { return std::abs(each - initial) > 0.4; });
    };
    return has_left(mean->second, 0) || has_left(variance->second, 1);
}

}  // namespace ortrain
