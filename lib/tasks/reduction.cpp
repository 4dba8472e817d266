#include "tasks/reduction.h"

#include <cmath>

#include "ops/ops.h"

namespace ortrain {
namespace {

Value without_casts(Value x) {
    while (made_by<op::Reshape>(x) || is_pointwise(x, ScalarOp::Cast)) x = x.node().input();
    return x;
}

/// x, from where(x == 0, 1, x) or max(x, 1): a part without labels must count for nothing.
Value without_guard(Value divisor) {
    const Node& node = without_casts(divisor).node();
    if (is_pointwise(node.output(), ScalarOp::Where) && node.input(0) == equal(node.input(2), 0))
        return node.input(2);
    return is_pointwise(node.output(), ScalarOp::Max) && uniform_number(node.input(1)).value_or(2) <= 1
               ? node.input()
               : divisor;
}

bool depends_on_weights(Value x) {
    return std::ranges::any_of(nodes_behind({&x, 1}),
                               [](const Node* node) { return node->as<op::Parameter>(); });
}

bool sums_examples(Value x, int64_t examples) {
    const auto* sum = made_by<op::Reduce>(without_casts(x));
    return sum && sum->combine == Combine::Sum &&
           product(without_casts(x).node().input().shape()).constant() % examples == 0;
}

bool is_quotient(Value x) { return is_pointwise(x, ScalarOp::Div) && !depends_on_weights(x.node().input(1)); }

Value as_number(Value x) { return cast(reshape(x, {}), x.dtype() == DType::F64 ? DType::F64 : DType::F32); }

bool is_multiple(double number, int64_t examples) {
    const double times = number / static_cast<double>(examples);
    return times > 0.5 && std::abs(times - std::round(times)) < 1e-5 * times;
}

/// Follows the sums over examples through the linear operators after them.
class Reductions {
public:
    Reductions(Value loss, const ExampleAxes& axes) : axes_(axes) {
        for (const Node* node : nodes_behind({&loss, 1})) {
            if (axes.meeting_behind(node->output())) found_[node->output()] = follow(*node);
        }
    }

    Reduction of(Value x) const { return found_.contains(x) ? found_.at(x) : Reduction::Unknown; }

private:
    Reduction follow(const Node& node) const {
        const Value result = node.output();
        if (is_sum_of_examples(node, axes_)) return Reduction::Total;
        if (is_pointwise(result, ScalarOp::Add) || is_pointwise(result, ScalarOp::Sub))
            return sum(node.input(0), node.input(1));
        if (is_pointwise(result, ScalarOp::Mul) && !axes_.varies(node.input(0)))
            return scaled(node.input(1), node.input(0), false);
        if (is_pointwise(result, ScalarOp::Mul) || is_pointwise(result, ScalarOp::Div))
            return scaled(node.input(0), node.input(1), is_pointwise(result, ScalarOp::Div));
        const auto* reduce = node.as<op::Reduce>();
        const bool is_linear = (reduce && reduce->combine == Combine::Sum) || node.as<op::Reshape>() ||
                               is_pointwise(result, ScalarOp::Cast) || is_pointwise(result, ScalarOp::Neg);
        return is_linear ? of(node.input()) : Reduction::Unknown;
    }

    /// Each part would count a term that depends on no example again, which only a mean undoes.
    Reduction sum(Value a, Value b) const {
        constexpr double epsilon = 1e-4;
        if (!axes_.varies(a)) std::swap(a, b);
        if (axes_.varies(b)) return of(a) == of(b) ? of(a) : Reduction::Unknown;
        const bool is_negligible = std::abs(uniform_number(b).value_or(1)) <= epsilon;
        return of(a) == Reduction::Blend || is_negligible ? of(a) : Reduction::Unknown;
    }

    Reduction scaled(Value x, Value factor, bool divides) const {
        if (axes_.varies(factor)) return Reduction::Unknown;
        const double number = uniform_number(factor).value_or(NAN);
        const bool averages = is_multiple(std::abs(divides ? number : 1 / number), axes_.batch_size());
        return of(x) == Reduction::Total && averages ? Reduction::Blend : of(x);
    }

    const ExampleAxes& axes_;
    std::unordered_map<Value, Reduction> found_;
};

}  // namespace

bool is_sum_of_examples(const Node& node, const ExampleAxes& axes) {
    const auto* reduce = node.as<op::Reduce>();
    return reduce && reduce->combine == Combine::Sum && axes.meeting_behind(node.output()) == &node;
}

Reduction reduction_of(Value loss, const ExampleAxes& axes) {
    const Reductions reductions(loss, axes);
    loss = without_casts(loss);
    if (is_quotient(loss) && reductions.of(loss.node().input()) == Reduction::Total) {
        const bool is_counted = reductions.of(without_guard(loss.node().input(1))) == Reduction::Total;
        if (is_counted || reductions.of(loss) == Reduction::Blend) return Reduction::Mean;
    }
    return reductions.of(loss);
}

Reduction reduction_of(Value loss, int64_t examples) {
    const Reduction proven = reduction_of(loss, ExampleAxes({&loss, 1}, examples, BatchNorms::AreExempt));
    if (proven != Reduction::Unknown) return proven;
    loss = without_casts(loss);
    if (is_quotient(loss) && sums_examples(loss.node().input(), examples)) return Reduction::Mean;
    return sums_examples(loss, examples) ? Reduction::Total : Reduction::Unknown;
}

void take_apart(Head& head, Reduction reduction, int64_t examples) {
    const Value loss = without_casts(head.output);
    const Value count = dim_value(loss.graph(), examples);
    head.is_total = reduction == Reduction::Total;
    head.terms = {
        .sum = as_number(loss) * static_cast<double>(examples), .count = count, .weight = as_number(count)};
    if (reduction != Reduction::Mean || !is_quotient(loss)) return;  // a mean of one term has no divisor
    head.terms.sum = as_number(loss.node().input());
    head.terms.weight = as_number(without_guard(loss.node().input(1)));
}

}  // namespace ortrain
