#pragma once

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "graph/computation.h"
#include "onnx/weights.h"

namespace ortrain {

/// Of an input that is one example as a whole.
constexpr int no_example_axis = -1;

struct ImportOptions {
    /// How batch norms or dropouts behave.
    enum class Mode : uint8_t { AsExported, Training, Inference };

    /// The values to compute, by name. Nodes that they do not depend on are never looked at.
    std::vector<std::string> wanted;

    /// Replace the shapes that the inputs declare. Shapes are bound by importing again with concrete ones.
    std::map<std::string, Shape, std::less<>> shapes;

    /// Inputs whose shapes above have the examples first, and the axis on which the model wants those.
    std::map<std::string, int> example_axes;

    /// These become op::Parameter nodes, and a tied copy a view of its original. Other initializers are
    /// constants.
    std::vector<Weight> parameters;

    /// Goes before the names of its parameters and nodes, where a Graph has several models.
    std::string prefix;

    /// Of its random numbers.
    uint32_t first_stream = 0;

    Mode batch_norm = Mode::AsExported;
    Mode dropout = Mode::AsExported;

    /// Computes a value that depends on constants alone, for inputs such as Resize's scales.
    std::function<Tensor(Value)> evaluate;
};

/// Builds the wanted values from core operators.
///
/// The result's inputs are those that the wanted values read or take a size from, in the model's order; its
/// outputs are the wanted values; its state is the parameters that are read, in the order given; and its
/// updates are the running statistics of batch norms in training mode.
///
/// An Error names the node. Operators that ortrain lacks are listed all at once.
Computation import_graph(Graph& graph, const OnnxGraph& source, const ImportOptions& options);

/// All that import_graph() would fail on: one Error for each operator that ortrain lacks, then one for each
/// other node at fault. Beyond a node at fault, only missing operators can be told.
std::vector<Error> find_obstacles(const OnnxGraph& source, const ImportOptions& options);

struct SupportedOperator {
    std::string domain;  ///< empty for the standard's
    std::string op_type;
    bool differentiable = false;
};

/// Sorted by domain and name.
std::vector<SupportedOperator> supported_operators();

}  // namespace ortrain
