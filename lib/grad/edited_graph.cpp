#include "grad/edited_graph.h"

#include <cmath>
#include <random>

#include "grad/training_graph.h"
#include "model/run_once.h"
#include "onnx/digest.h"
#include "onnx/file/training_graph.h"
#include "tasks/supervised.h"

namespace ortrain {
namespace {

/// For the free dimensions but the batch: a sequence takes the first, and an image may need the last.
constexpr std::array trial_sizes{8, 64, 224};

/// Of the largest element, since two spellings of one formula round differently.
double tolerance_for(const Task& task, DType dtype) {
    const bool is_mixed = task.settings.precision.value_or(Precision::Fp32) != Precision::Fp32;
    return is_mixed || size_of(dtype) < 4 ? 5e-2 : 2e-3;
}

/// Floats between 0 and 1, and integers that are one of the two, suit any id or label. Nothing is padding,
/// which version 1 scored differently.
Arrays trial_inputs(const OnnxGraph& graph, int64_t free_size) {
    std::mt19937 random;
    Arrays arrays;
    for (const auto& [name, type] : graph.inputs) {
        Extents shape;
        for (const Dim& dim : type->shape)
            shape.push_back(dim.is_constant() ? dim.constant() : shape.empty() ? 2 : free_size);
        Tensor& array = arrays[name] = Tensor(type->dtype, shape);
        for (int64_t i = 0; i < array.size(); ++i) {
            const double fraction = static_cast<double>(random()) * 0x1p-32;
            const double number = is_float(type->dtype) ? fraction : static_cast<double>(fraction > 0.25);
            array.set_number(i, name == mask_name ? 1 : number);
        }
    }
    return arrays;
}

std::optional<Arrays> try_to_run(const OnnxGraph& graph, const Arrays& inputs) {
    try {
        return run_graph(graph, inputs, {}, {});
    } catch (const Error&) {
        return std::nullopt;
    }
}

/// The largest |a - factor * b|, without the NaNs.
double largest_gap(const Tensor& a, const Tensor& b, double factor = 1) {
    double gap = 0;
    for (int64_t i = 0; i < a.size(); ++i) gap = std::fmax(gap, std::abs(a.number(i) - factor * b.number(i)));
    return gap;
}

double magnitude(const Tensor& tensor) { return largest_gap(tensor, tensor, 0); }

/// What is trained may differ between releases, so only the outputs that both have count.
bool agree(const Arrays& wanted, const Arrays& found, const Task& task) {
    // A gradient that cancels to zero is all rounding, on the scale of the others.
    double floor = 0;
    for (const auto& [name, value] : wanted) floor = std::max(floor, 1e-2 * magnitude(value));
    return std::ranges::all_of(wanted, [&](const auto& output) {
        const auto& [name, value] = output;
        const auto other = found.find(name);
        if (other == found.end()) return true;
        const double allowed = tolerance_for(task, value.dtype()) * std::max(magnitude(value), floor);
        return other->second.shape() == value.shape() && largest_gap(value, other->second) <= allowed;
    });
}

/// Whether some input shows that they differ.
bool compute_differently(const OnnxGraph& built, const OnnxGraph& stored, const Task& task) {
    for (const int size : trial_sizes) {
        const Arrays inputs = trial_inputs(built, size);
        if (const std::optional<Arrays> wanted = try_to_run(built, inputs)) {
            const std::optional<Arrays> found = try_to_run(stored, inputs);
            return !found || !agree(*wanted, *found, task);
        }
    }
    return false;
}

/// Version 1 saw probabilities only straight after a softmax or a sigmoid, and found no class axis by them.
bool had_another_loss(const Task& task) {
    Graph graph;
    return std::ranges::any_of(
        build_objective(graph, task, training_graph_options(task)).heads, [&](const Head& head) {
            if (head.prediction == head.output) return false;
            const bool is_plain = std::ranges::any_of(task.model.graph().nodes, [&](const OnnxNode& node) {
                return (node.op_type == "Softmax" || node.op_type == "Sigmoid") &&
                       node.outputs == Names{head.target};
            });
            return !is_plain || head.class_axis != default_class_axis(head.output.rank());
        });
}

/// Another release may spell the same graph differently, so different nodes alone prove no edit.
bool is_edited(const OnnxGraph& stored, const Model& source, Settings settings) {
    settings.ties.as_version_1 = true;
    try {
        const Supervised task(ModelSetup::of({source}, std::move(settings), {}));
        if (had_another_loss(task)) return false;
        const ExportedGraph built = export_training_graph(task, {});
        return digest_of_graph(built.graph, built.parameters) != digest_of_graph(stored, built.parameters) &&
               compute_differently(built.graph, stored, task);
    } catch (const Error&) {
        return false;  // the caller's flags may yet mend the settings
    }
}

}  // namespace

void check_unedited(const Model& training_graph, const Model& source, const Settings& settings) {
    if (training_graph.metadata().contains(std::string(graph_digest_key))) return;
    if (is_edited(training_graph.graph(), source, settings))
        throw edited_graph().within(training_graph.path().string());
}

}  // namespace ortrain
