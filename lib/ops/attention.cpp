#include "ops/attention.h"

#include "ops/ops.h"

namespace ortrain {
namespace {

Value weights_of(const op::Attention& attention, const Node& node) {
    const Value scores = matmul(node.input(0), matrix_transpose(node.input(1))) * attention.scale;
    return softmax(scores + node.input(3), -1, attention.zero_if_all_masked);
}

Value score_gradient(const op::Attention& attention, const Node& node, Value dy) {
    const Value weights = weights_of(attention, node);
    return weights.node().op.gradient(weights.node(), matmul(dy, matrix_transpose(node.input(2))))[0];
}

}  // namespace

Type op::Attention::infer(Inputs inputs) {
    Type result = inputs[0].type();
    result.shape.back() = inputs[2].dim(-1);
    return result;
}

Gradients op::Attention::gradient(const Node& node, Value dy) const {
    Values inputs = node.inputs;
    inputs.push_back(dy);
    Gradients found = node.graph->add(AttentionGrad{*this}, std::move(inputs)).node().outputs();
    found.push_back(score_gradient(*this, node, dy));  // dead unless the bias is trained
    return found;
}

Value op::Attention::expand(const Node& node) const { return matmul(weights_of(*this, node), node.input(2)); }

std::vector<Type> op::AttentionGrad::infer(Inputs inputs) {
    return {inputs[0].type(), inputs[1].type(), inputs[2].type()};
}

Values op::AttentionGrad::expand(const Node& node) const {
    const Value dy = node.input(4);
    const Value d_dots = score_gradient(forward, node, dy) * forward.scale;
    return {matmul(d_dots, node.input(1)), matmul(matrix_transpose(d_dots), node.input(0)),
            matmul(matrix_transpose(weights_of(forward, node)), dy)};
}

Value fused_attention(Value q, Value k, Value v, Value bias, const op::Attention& attention) {
    Shape batch;
    for (const Value x : {q, k, v, bias}) {
        if (x.rank() > 2) batch = broadcast_shapes(batch, {x.shape().begin(), x.shape().end() - 2});
    }
    batch.insert(batch.end(), {1, 1});
    return q.graph().add(attention, {expand(q, batch), expand(k, batch), expand(v, batch), bias});
}

}  // namespace ortrain
