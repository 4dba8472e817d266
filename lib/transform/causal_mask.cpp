#include "transform/causal_mask.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <unordered_map>
#include <unordered_set>

#include "ops/ops.h"
#include "runtime/evaluate.h"

namespace ortrain {
namespace {

struct Interval {
    double low = -HUGE_VAL;
    double high = HUGE_VAL;

    static Interval empty() { return {HUGE_VAL, -HUGE_VAL}; }
    bool is(double value) const { return low >= value && high <= value; }
};

Interval hull(Interval a, Interval b) { return {std::min(a.low, b.low), std::max(a.high, b.high)}; }

/// For a function that is monotonic in each operand.
Interval at_corners(Interval a, Interval b, const auto& function) {
    Interval result = Interval::empty();
    for (const double x : {a.low, a.high}) {
        for (const double y : {b.low, b.high}) {
            const double value = function(x, y);
            result = hull(result, std::isnan(value) ? Interval{} : Interval{value, value});
        }
    }
    return result;
}

/// The elements of [..., queries, keys] for which something is to be proved.
enum class Region : uint8_t { Past, Own, Future };
using Bounds = std::array<Interval, 3>;

class Prover {
public:
    Prover(Value bias, int64_t queries, int64_t keys) : queries_(queries), keys_(keys) {
        for (const Node* node : nodes_behind({&bias, 1})) {
            const bool is_source = node->inputs.empty() && !node->as<op::Constant>() && !node->as<op::Iota>();
            const auto varies = [&](Value input) { return varying_.contains(&input.node()); };
            if (is_source || std::ranges::any_of(node->inputs, varies)) varying_.insert(node);
        }
    }

    Interval bound(Value x, Region region) {
        if (!known_.contains(x)) {
            const bool varies = varying_.contains(&x.node());
            known_[x] = varies
                            ? Bounds{infer(x, Region::Past), infer(x, Region::Own), infer(x, Region::Future)}
                            : measure(x);
        }
        return known_[x][static_cast<size_t>(region)];
    }

private:
    Bounds measure(Value x) const {
        if (const auto number = uniform_number(x))
            return {{{*number, *number}, {*number, *number}, {*number, *number}}};
        while (made_by<op::Expand>(x)) x = x.node().input();
        const Tensor tensor = evaluate(cast(expand(x, {queries_, keys_}), DType::F32), {}, {});
        Bounds bounds{Interval::empty(), Interval::empty(), Interval::empty()};
        int64_t index = 0;
        for (const double value : tensor.elements<const float>()) {
            const int64_t query = index / keys_ % queries_;
            const int64_t key = index++ % keys_;
            Interval& region = bounds[key < query ? 0 : key == query ? 1 : 2];
            region = hull(region, std::isnan(value) ? Interval{} : Interval{value, value});
        }
        return bounds;
    }

    /// Whether each element keeps its query and its key.
    static bool keeps_places(Value x) {
        if (made_by<op::Expand>(x) || made_by<op::StopGradient>(x)) return true;
        if (!made_by<op::Reshape>(x)) return false;
        const Value input = x.node().input();
        return x.rank() > 1 && input.rank() > 1 && x.dim(-1) == input.dim(-1) && x.dim(-2) == input.dim(-2);
    }

    Interval infer(Value x, Region region) {
        if (keeps_places(x)) return bound(x.node().input(), region);
        const Interval any = x.dtype() == DType::Bool ? Interval{0, 1} : Interval{};
        const auto* pointwise = made_by<op::Pointwise>(x);
        if (!pointwise) return any;
        const auto operand = [&](int i) { return bound(x.node().input(i), region); };
        const auto of_both = [&](const auto& function) {
            return at_corners(operand(0), operand(1), function);
        };
        const auto least = [](double a, double b) { return std::min(a, b); };
        const auto most = [](double a, double b) { return std::max(a, b); };
        const bool is_bool = x.dtype() == DType::Bool;
        switch (pointwise->function) {
            using enum ScalarOp;
            case Add: return is_float(x.dtype()) ? of_both(std::plus{}) : any;
            case Sub: return is_float(x.dtype()) ? of_both(std::minus{}) : any;
            case Mul: return is_float(x.dtype()) ? of_both(std::multiplies{}) : any;
            case Min: return of_both(least);
            case Max: return of_both(most);
            case And: return is_bool ? of_both(least) : any;
            case Or: return is_bool ? of_both(most) : any;
            case Not: return {1 - operand(0).high, 1 - operand(0).low};
            case Cast:
                if (is_bool)
                    return operand(0).is(0) ? Interval{0, 0} : operand(0).low > 0 ? Interval{1, 1} : any;
                return is_float(x.dtype()) ? operand(0) : any;
            case Where:
                return operand(0).is(1)   ? operand(1)
                       : operand(0).is(0) ? operand(2)
                                          : hull(operand(1), operand(2));
            default: return any;
        }
    }

    int64_t queries_;
    int64_t keys_;
    std::unordered_set<const Node*> varying_;
    std::unordered_map<Value, Bounds> known_;
};

}  // namespace

MaskFacts facts_of_mask(Value bias, int64_t queries, int64_t keys) {
    Prover prover(bias, queries, keys);
    const Interval past = prover.bound(bias, Region::Past);
    const Interval own = prover.bound(bias, Region::Own);
    const Interval future = prover.bound(bias, Region::Future);
    const bool is_causal = queries == keys && future.high <= hiding_bias;
    // With more queries than keys, some have no key of their own.
    const double lowest = bias.dtype() == DType::F16 ? -65504 : std::numeric_limits<float>::lowest();
    const bool sees_one = own.low >= lowest && (queries <= keys || past.low >= lowest);
    return {is_causal, past.is(0) && own.is(0) && (is_causal || future.is(0)), !sees_one};
}

}  // namespace ortrain
