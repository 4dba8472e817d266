#include "transform/masks.h"

#include <algorithm>
#include <cmath>

#include "ops/ops.h"

namespace ortrain {
namespace {

/// Whether a score is low enough that no activation added to it would bring it back. Swin's masks are -100.
Value is_hidden(Value partial) { return partial < -50; }

Value unknown(Graph& graph) { return scalar(graph, DType::F32, NAN); }

/// NaN spreads by itself. These are the cases in which one known operand decides the result.
Value partial_pointwise(ScalarOp function, const Values& in) {
    const Value nan = unknown(in[0].graph());
    const auto hidden_by = [&](Value mask, Value rest) { return where(is_hidden(mask), -HUGE_VAL, rest); };
    switch (function) {
        case ScalarOp::Cast: return in[0];
        case ScalarOp::Add: return hidden_by(in[0], hidden_by(in[1], in[0] + in[1]));
        case ScalarOp::Sub: return hidden_by(in[0], hidden_by(-in[1], in[0] - in[1]));
        case ScalarOp::Min: return hidden_by(in[0], hidden_by(in[1], min(in[0], in[1])));
        case ScalarOp::Mul: return where(equal(in[0], 0) | equal(in[1], 0), 0, in[0] * in[1]);
        case ScalarOp::Div: return where(equal(in[0], 0), 0, hidden_by(in[0], in[0] / in[1]));
        case ScalarOp::Where: {
            const Value alike = where(equal(in[1], in[2]), in[1], hidden_by(max(in[1], in[2]), nan));
            return where(equal(in[0], 1), in[1], where(equal(in[0], 0), in[2], alike));
        }
        default: break;
    }
    return in[0].graph().add(op::Pointwise{function}, in);
}

}  // namespace

void Masks::add(const Node& node, bool carries_data) {
    const Value result = node.output();
    const bool is_open = node.as<op::Parameter>() || node.as<op::Random>() ||
                         (node.as<op::Input>() && !feeds_.contains(label_of(result)));
    if (!is_open && std::ranges::all_of(node.inputs, [&](Value x) { return is_known(x); }) &&
        !(carries_data && is_float(result.dtype()))) {
        known_.insert(result);
        return;
    }
    const auto has_pattern = [&](Value x) {
        return partials_.contains(x) || (is_known(x) && !uniform_number(x));
    };
    if (!is_float(result.dtype()) || std::ranges::none_of(node.inputs, has_pattern)) return;
    if (const Value partial = partial_result(node)) partials_[result] = partial;
}

Value Masks::partial_of(Value x) const {
    if (is_known(x)) return cast(x, DType::F32);
    return partials_.contains(x) ? partials_.at(x) : unknown(x.graph());
}

Value Masks::partial_result(const Node& node) const {
    Values in;
    for (const Value x : node.inputs) in.push_back(partial_of(x));
    if (const auto* op = node.as<op::Pointwise>()) return partial_pointwise(op->function, in);
    if (node.as<op::Softmax>()) return where(is_hidden(in[0]), 0, unknown(*node.graph));
    if (node.as<op::LogSoftmax>()) return where(is_hidden(in[0]), -HUGE_VAL, unknown(*node.graph));
    if (node.as<op::Expand>() || node.as<op::StopGradient>()) return in[0];
    const bool moves = node.as<op::Reshape>() || node.as<op::Transpose>() || node.as<op::Slice>() ||
                       node.as<op::Concat>() || node.as<op::Pad>();
    if (!moves) return {};
    for (size_t i = 0; i < in.size(); ++i) in[i] = expand(in[i], node.inputs[i].shape());
    return node.graph->add(node.op, in);
}

const Tensor& Masks::value_of(Value x) {
    const auto found = evaluated_.find(x);
    return found != evaluated_.end() ? found->second : evaluated_[x] = evaluate(x, feeds_);
}

/// All layers build the same formula from the same mask, which is one node, and so is evaluated once.
const Tensor* Masks::masked_in(Value x) {
    if (!is_known(x) && !partials_.contains(x)) return nullptr;
    const Value partial = partial_of(x);
    const Value masked = equal(partial, 0) | is_hidden(partial);
    const Tensor& found = value_of(unsqueeze(masked, axis_range(0, x.rank() - masked.rank())));
    return std::ranges::any_of(found.elements<const bool>(), std::identity()) ? &found : nullptr;
}

}  // namespace ortrain
