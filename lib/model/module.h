#pragma once

#include <set>

#include "base/wording.h"
#include "graph/computation.h"
#include "model/settings.h"
#include "onnx/import.h"

namespace ortrain {

using InputShapes = decltype(ImportOptions::shapes);

/// Values for a module's inputs, by the inputs' names.
using Arguments = std::map<std::string, Value>;

/// How a batch goes through a model. The last two are for one that fixes its batch at 1.
enum class Batching : uint8_t { AsDeclared, Freed, Accumulated };

/// What becomes of a call. One that is run keeps float32 copies of the fp16 and bf16 weights that it trains,
/// and one that is exported spells out the casts of its precision.
enum class Purpose : uint8_t { Checking, Running, Exporting };

struct CallOptions {
    InputShapes shapes;      ///< in place of those that the inputs declare
    bool inference = false;  ///< without dropout or batch statistics
    Batching batching = Batching::AsDeclared;
    Purpose purpose = Purpose::Checking;
    uint32_t number = 0;             ///< among the calls of one step. Each draws random numbers of its own
    bool has_examples_first = true;  ///< in `shapes`; or those are laid out as the model declares
};

/// An ONNX model as a function of Values: the model that is trained, a teacher, or a loss. All its calls in a
/// Graph share its weights.
struct Module {
    Model model;
    Names outputs;                  ///< any of its values
    std::string prefix;             ///< of its weights and nodes, to tell them from another module's
    std::set<std::string> trained;  ///< with none, it is frozen
    std::optional<BatchNormMode> batch_norm;
    DType activations = DType::F32;
    std::map<std::string, int> example_axes;  ///< of the inputs that do not have them on axis 0

    /// Those that the outputs depend on, in the model's order. All have a type.
    std::vector<OnnxValue> inputs() const;

    /// An input that has no argument becomes an op::Input, and only those are the result's inputs. An
    /// argument must have its input's rank, and is cast to its type.
    Computation call(Graph& graph, const CallOptions& options, const Arguments& arguments = {}) const;

    /// All that would stop such a call.
    std::vector<Error> obstacles(const CallOptions& options) const;

    Module with_outputs(Names names) const;
};

}  // namespace ortrain
