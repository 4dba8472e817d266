#pragma once

#include <functional>
#include <string_view>
#include <vector>

#include "onnx/operators/call.h"
#include "ops/scalar.h"

namespace ortrain {

/// Builds a node's outputs from core operators. It is made from a plain function or a lambda that captures
/// nothing, with any of the signatures below, or from the ScalarOp that takes the node's inputs.
class Decomposition {
public:
    template <class Function>
    Decomposition(Function function) : build_(adapt(+function)) {}
    Decomposition(ScalarOp function);

    Items operator()(Call& call) const { return build_(call); }

private:
    using Build = std::function<Items(Call&)>;

    static Build adapt(Value (*function)(Value));
    static Build adapt(Value (*function)(Value, Value));
    static Build adapt(Value (*function)(Call&));
    static Build adapt(
        Values (*function)(Call&));  ///< several outputs; one that is not wanted may be "no value"
    static Build adapt(Items (*function)(Call&));

    Build build_;
};

enum class Differentiable : bool { No, Yes };

struct TableEntry {
    std::string_view op_type;
    Decomposition decomposition;
    Differentiable differentiable = Differentiable::Yes;
    std::string_view domain;  ///< empty for the standard's
};

using OperatorTable = std::vector<TableEntry>;

/// Every family's entries, sorted by domain and name.
const OperatorTable& operator_table();

/// Null where ortrain lacks the operator.
const TableEntry* find_operator(std::string_view domain, std::string_view op_type);

/// The entries, moved to "com.microsoft".
OperatorTable in_onnxruntime_domain(OperatorTable table);

// The families: one to a file, and each listed in table.cpp.

OperatorTable activation_operators();
OperatorTable generator_operators();
OperatorTable indexing_operators();
OperatorTable linear_algebra_operators();
OperatorTable movement_operators();
OperatorTable normalization_operators();
OperatorTable pointwise_operators();
OperatorTable random_operators();
OperatorTable reduction_operators();
OperatorTable sequence_operators();
OperatorTable control_flow_operators();
OperatorTable recurrent_operators();
OperatorTable tabular_operators();
OperatorTable convolution_operators();
OperatorTable pooling_operators();
OperatorTable resize_operators();
OperatorTable sampling_operators();
OperatorTable region_operators();
OperatorTable fourier_operators();
OperatorTable attention_operators();
OperatorTable fused_operators();
OperatorTable fused_attention_operators();
OperatorTable quantization_operators();
OperatorTable integer_layer_operators();
OperatorTable packed_weight_operators();
OperatorTable expert_operators();

}  // namespace ortrain
