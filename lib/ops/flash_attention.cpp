#include "ops/flash_attention.h"

#include "ops/attention.h"

namespace ortrain {
namespace {

/// The gradient and the expansion both build this, and the graph makes it one node.
const Node& pass_of(const Node& node, const FlashOptions& options) {
    const OriginScope origin(node);
    return node.graph->add(op::FlashAttentionPass{options}, node.inputs).node();
}

}  // namespace

Type op::FlashAttention::infer(Inputs inputs) { return Attention::infer(inputs); }

Gradients op::FlashAttention::gradient(const Node& node, Value dy) const {
    const Node& pass = pass_of(node, options);
    Values inputs = node.inputs;
    inputs.insert(inputs.end(), {dy, pass.output(0), pass.output(1)});
    return node.graph->add(FlashAttentionGrad{options}, std::move(inputs)).node().outputs();
}

Value op::FlashAttention::expand(const Node& node) const { return pass_of(node, options).output(); }

std::vector<Type> op::FlashAttentionPass::infer(Inputs inputs) {
    Shape queries = inputs[0].shape();
    queries.back() = 1;
    return {Attention::infer(inputs), {DType::F32, queries}};
}

std::vector<Type> op::FlashAttentionGrad::infer(Inputs inputs) { return AttentionGrad::infer(inputs); }

}  // namespace ortrain
