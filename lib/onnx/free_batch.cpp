#include "onnx/free_batch.h"

#include <unordered_map>

#include "onnx/intercept.h"
#include "onnx/known.h"
#include "ops/movement.h"
#include "ops/sources.h"

namespace ortrain {
namespace {

using ShapesByName = std::unordered_map<std::string, Extents>;

/// What the values are for one example, as the exporter meant them.
ShapesByName single_shapes(const OnnxGraph& source, ImportOptions options) {
    for (auto& [name, shape] : options.shapes) shape.front() = 1;
    options.batch_norm = ImportOptions::Mode::Inference;  // one example may have no statistics
    ShapesByName shapes;
    const auto record = [&](const OnnxNode& node, Values& inputs) {
        for (size_t i = 0; i < inputs.size(); ++i) {
            if (inputs[i] && is_concrete(inputs[i].shape()))
                shapes[node.inputs[i]] = to_extents(inputs[i].shape());
        }
    };
    Graph graph;
    for (const auto& [name, value] : import_graph(graph, source, options, record).outputs)
        shapes[name] = to_extents(value.shape());
    return shapes;
}

/// Which axis of `to` holds the batch, if `axis` of `from` does. Both are shapes for one example.
int follow_through_reshape(const Extents& from, int axis, const Extents& to) {
    const auto before = [](const Extents& shape, int end) {
        return element_count(std::span(shape).first(end));
    };
    const int rank = static_cast<int>(to.size());
    // An axis of 1 among the same elements is the batch itself.
    for (int i = 0; i < rank; ++i) {
        if (to[i] == 1 && before(to, i) >= before(from, axis) && before(to, i) <= before(from, axis + 1))
            return i;
    }
    // Otherwise it was merged with a neighbour: the next, unless that holds the features.
    int merged = 0;
    while (merged + 2 < rank && before(to, merged + 1) <= before(from, axis)) ++merged;
    return merged;
}

class Widener {
public:
    Widener(const OnnxGraph& source, const ImportOptions& options)
        : singles_(single_shapes(source, options)),
          batch_(options.shapes.begin()->second.front().constant()),
          evaluate_(options.evaluate) {}

    void operator()(const OnnxNode& node, Values& inputs) const {
        if (!node.domain.empty() || inputs.size() < 2 || node.outputs.empty()) return;
        if (node.op_type == "Concat") return share_parts(node, inputs);
        const std::optional<int> axis = batch_axis(node.inputs[0], inputs[0]);
        if (!axis) return;
        if (node.op_type == "Reshape") widen_reshape(node, inputs, *axis);
        if (node.op_type == "Resize" && inputs.size() == 4) widen_resize(inputs, *axis);
        if (node.op_type == "LSTM" || node.op_type == "GRU" || node.op_type == "RNN")
            share_states(inputs, *axis);
    }

private:
    /// Nothing where the value is the same for all examples.
    std::optional<int> batch_axis(const std::string& name, Value value) const {
        const auto single = singles_.find(name);
        if (!value || single == singles_.end() || std::ssize(single->second) != value.rank())
            return std::nullopt;
        for (int axis = 0; axis < value.rank(); ++axis) {
            if (value.dim(axis) != single->second[axis]) return axis;
        }
        return std::nullopt;
    }

    void widen_reshape(const OnnxNode& node, Values& inputs, int axis) const {
        const auto single = singles_.find(node.outputs[0]);
        if (single == singles_.end() || single->second.empty() || !inputs[1]) return;
        Shape shape = to_shape(single->second);
        const auto written = as_dims(inputs[1], evaluate_);
        if (!written || written->size() != shape.size()) return;
        for (size_t i = 0; i < shape.size(); ++i) {
            const bool is_computed_from_batch = (*written)[i] == shape[i] * batch_;
            if (is_computed_from_batch) return;
        }
        Dim& widened = shape[follow_through_reshape(singles_.at(node.inputs[0]), axis, single->second)];
        if (widened != 1 && std::ranges::count(*written, Dim(-1)) > 0) return;  // the -1 takes it
        widened = widened * batch_;
        inputs[1] = dims_value(inputs[0].graph(), shape);
    }

    void widen_resize(Values& inputs, int axis) const {
        auto sizes = inputs[3] ? as_dims(inputs[3], evaluate_) : std::nullopt;
        if (!sizes || std::ssize(*sizes) != inputs[0].rank()) return;
        (*sizes)[axis] = inputs[0].dim(axis);
        inputs[3] = dims_value(inputs[0].graph(), *sizes);
    }

    /// Gives each example the parts that have no batch, such as a class token.
    void share_parts(const OnnxNode& node, Values& parts) const {
        std::optional<int> axis;
        for (size_t i = 0; i < parts.size() && !axis; ++i) axis = batch_axis(node.inputs[i], parts[i]);
        if (!axis) return;
        for (Value& part : parts) share(part, *axis);
    }

    /// The same for a recurrent layer's lengths and initial states.
    void share_states(Values& inputs, int axis) const {
        constexpr size_t lengths = 4;
        for (size_t i = lengths; i < std::min(inputs.size(), lengths + 3); ++i)
            share(inputs[i], i == lengths ? 0 : axis);
    }

    void share(Value& value, int axis) const {
        if (!value || axis >= value.rank() || value.dim(axis) != 1) return;
        Shape shape = value.shape();
        shape[axis] = batch_;
        value = expand(value, shape);
    }

    ShapesByName singles_;
    int64_t batch_;
    Evaluate evaluate_;
};

}  // namespace

Computation import_with_freed_batch(Graph& graph, const OnnxGraph& source, const ImportOptions& options) {
    return import_graph(graph, source, options, Widener(source, options));
}

}  // namespace ortrain
