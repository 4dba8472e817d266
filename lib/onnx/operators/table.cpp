#include "onnx/operators/table.h"

#include <algorithm>
#include <array>
#include <utility>

#include "ops/pointwise.h"

namespace ortrain {
namespace {

// clang-format off
constexpr std::array families{
    activation_operators,
    generator_operators,
    indexing_operators,
    linear_algebra_operators,
    movement_operators,
    normalization_operators,
    pointwise_operators,
    random_operators,
    reduction_operators,
    sequence_operators,
    control_flow_operators,
    recurrent_operators,
    tabular_operators,
    convolution_operators,
    pooling_operators,
    resize_operators,
    sampling_operators,
    region_operators,
    fourier_operators,
    attention_operators,
    fused_operators,
    fused_attention_operators,
    quantization_operators,
    integer_layer_operators,
    packed_weight_operators,
    expert_operators,
};
// clang-format on

auto key_of(const TableEntry& entry) { return std::pair(entry.domain, entry.op_type); }

OperatorTable gather_families() {
    OperatorTable table;
    for (const auto family : families) {
        for (TableEntry& entry : family()) table.push_back(std::move(entry));
    }
    std::ranges::sort(table, {}, key_of);
    ensure(std::ranges::adjacent_find(table, {}, key_of) == table.end(), "an operator has two entries");
    return table;
}

}  // namespace

Decomposition::Decomposition(ScalarOp function)
    : build_([function](Call& call) {
          Values operands;
          for (int i = 0; i < arity(function); ++i) operands.push_back(call.input(i));
          return Items{call.graph().add(op::Pointwise{function}, std::move(operands))};
      }) {}

Decomposition::Build Decomposition::adapt(Value (*function)(Value)) {
    return [function](Call& call) { return Items{function(call.input())}; };
}

Decomposition::Build Decomposition::adapt(Value (*function)(Value, Value)) {
    return [function](Call& call) { return Items{function(call.input(0), call.input(1))}; };
}

Decomposition::Build Decomposition::adapt(Value (*function)(Call&)) {
    return [function](Call& call) { return Items{function(call)}; };
}

Decomposition::Build Decomposition::adapt(Values (*function)(Call&)) {
    return [function](Call& call) {
        const Values outputs = function(call);
        return Items(outputs.begin(), outputs.end());
    };
}

Decomposition::Build Decomposition::adapt(Items (*function)(Call&)) { return function; }

OperatorTable in_onnxruntime_domain(OperatorTable table) {
    for (TableEntry& entry : table) entry.domain = "com.microsoft";
    return table;
}

const OperatorTable& operator_table() {
    static const OperatorTable table = gather_families();
    return table;
}

const TableEntry* find_operator(std::string_view domain, std::string_view op_type) {
    const OperatorTable& table = operator_table();
    const auto key = std::pair(domain, op_type);
    const auto found = std::ranges::lower_bound(table, key, {}, key_of);
    return found != table.end() && key_of(*found) == key ? &*found : nullptr;
}

}  // namespace ortrain
