#include "transform/wide_norms.h"

#include <algorithm>
#include <unordered_set>

#include "ops/ops.h"

namespace ortrain {
namespace {

bool is_fp16_or_bf16(Value x) { return is_float(x.dtype()) && size_of(x.dtype()) == 2; }

bool is_sum(const Node& node) {
    const auto* op = node.as<op::Reduce>();
    return op && op->combine == Combine::Sum && is_float(node.output().dtype());
}

/// What norms and softmaxes add up.
bool makes_terms(Value x) {
    using enum ScalarOp;
    return std::ranges::any_of(std::array{Mul, Pow, Exp, Abs},
                               [&](ScalarOp function) { return is_pointwise(x, function); });
}

class Widener {
public:
    Values operator()(const Node& node) {
        const Value result = is_sum(node) ? sum(node) : other(node);
        return result == node.output() ? Values{} : Values{result};
    }

private:
    Value wide(Value x) const {
        if (!is_fp16_or_bf16(x)) return x;
        return unrounded_.contains(x) ? unrounded_.at(x) : cast(x, DType::F32);
    }

    Value in_float32(const Node& node) const {
        Values inputs;
        for (const Value x : node.inputs) inputs.push_back(wide(x));
        return is_pointwise(node.output(), ScalarOp::Cast) && is_fp16_or_bf16(node.output())
                   ? cast(inputs[0], DType::F32)
                   : node.graph->add(node.op, inputs);
    }

    /// The node's result in its own type, from that in float32.
    Value rounded(const Node& node, Value exact) {
        const Value result = cast(exact, node.output().dtype());
        if (is_fp16_or_bf16(result)) unrounded_[result] = exact;
        return result;
    }

    /// A mean widens its terms itself, but only after they have overflowed.
    Value sum(const Node& node) {
        Value terms = node.input();
        const bool was_widened = is_pointwise(terms, ScalarOp::Cast) && terms.dtype() == DType::F32;
        if (was_widened && is_fp16_or_bf16(terms.node().input())) terms = terms.node().input();
        const Value result = rounded(node, node.graph->add(node.op, {wide(terms)}));
        statistics_.insert(result);
        return result;
    }

    Value other(const Node& node) {
        const auto is_statistic = [&](Value x) { return statistics_.contains(x); };
        const bool is_elementwise =
            node.as<op::Pointwise>() || node.as<op::Reshape>() || node.as<op::Expand>();
        if (!is_elementwise) return node.output();
        if (std::ranges::none_of(node.inputs, is_statistic)) {
            // It stays as it is, unless a sum turns out to want it.
            if (is_fp16_or_bf16(node.output()) && makes_terms(node.output()))
                unrounded_.try_emplace(node.output(), in_float32(node));
            return node.output();
        }
        const bool stays_statistic = std::ranges::all_of(
            node.inputs, [&](Value x) { return is_statistic(x) || product(x.shape()) == 1; });
        const Value result = rounded(node, in_float32(node));
        if (stays_statistic) statistics_.insert(result);
        return result;
    }

    std::unordered_set<Value> statistics_;        ///< sums, and what is made of sums and numbers alone
    std::unordered_map<Value, Value> unrounded_;  ///< values in fp16 or bf16, and the same in float32
};

}  // namespace

Values with_norms_in_float32(Inputs values) {
    const auto is_narrow = [](const Node* node) { return is_fp16_or_bf16(node->output()); };
    if (std::ranges::none_of(nodes_behind(values), is_narrow)) return {values.begin(), values.end()};
    return rewrite(values, Widener());
}

}  // namespace ortrain
