#include "autodiff/gradients.h"

#include <algorithm>
#include <functional>
#include <numeric>
#include <unordered_set>

#include "autodiff/scan.h"
#include "base/error.h"
#include "ops/ops.h"
#include "ops/scan.h"

namespace ortrain {
namespace {

/// The one axis along which a value was padded with zeros, as a slice's gradient is.
std::optional<int> padded_axis(Value x) {
    const auto* pad = made_by<op::Pad>(x);
    if (!pad || pad->fill != 0) return std::nullopt;
    Axes padded;
    for (int axis = 0; axis < x.rank(); ++axis) {
        if (pad->before[axis].lower_bound() < 0 || pad->after[axis].lower_bound() < 0) return std::nullopt;
        if (pad->before[axis] != 0 || pad->after[axis] != 0) padded.push_back(axis);
    }
    return padded.size() == 1 ? std::optional(padded[0]) : std::nullopt;
}

/// The gradients of slices that tile an axis, joined. Their sum would make a full-size tensor for each.
Value join_slices(Values terms) {
    const auto axis = padded_axis(terms[0]);
    if (!axis || !std::ranges::all_of(terms, [&](Value term) { return padded_axis(term) == axis; }))
        return {};
    const auto start_of = [&](Value term) { return made_by<op::Pad>(term)->before[*axis]; };
    std::ranges::stable_sort(terms, {}, [&](Value term) { return start_of(term).lower_bound(); });

    Values parts;
    Dim end = 0;
    for (const Value term : terms) {
        if (start_of(term) != end) return {};
        parts.push_back(term.node().input());
        end = end + parts.back().dim(*axis);
    }
    return pad_axis(concat(std::move(parts), *axis), *axis, 0, terms[0].dim(*axis) - end);
}

/// Rows that a Gather read are added straight into the rest of the gradient, as with a tied embedding.
Value add_term(Value total, Value term) {
    const auto* rows = made_by<op::Scatter>(term);
    const Node& node = term.node();
    if (!rows || rows->combine != Combine::Sum || uniform_number(node.input(0)) != 0) return total + term;
    return scatter(Combine::Sum, total, node.input(1), node.input(2), rows->axis);
}

/// The gradient of each value, gathered from its readers. A reader always comes later than the value, so
/// by the time that the backward pass asks for a total, every term of it is in.
class Totals {
public:
    void add(Value value, Value gradient) {
        Values& terms = terms_[value];
        terms.push_back(gradient);
        // Summing early lets each term die early. Slices wait, to be joined.
        if (terms.size() == 2 && !padded_axis(terms[0])) terms = {add_term(terms[0], terms[1])};
    }

    Value of(Value value) {
        const auto found = terms_.find(value);
        if (found == terms_.end()) return {};
        Values& terms = found->second;
        if (terms.size() > 1) {
            const Value joined = join_slices(terms);
            terms = {joined ? joined : std::accumulate(terms.begin() + 1, terms.end(), terms[0], add_term)};
        }
        return terms[0];
    }

private:
    std::unordered_map<Value, Values> terms_;
};

/// The floats that depend on `wrt`: the only values whose gradients are of any use.
std::unordered_set<Value> varying_values(std::span<const Node* const> nodes, Inputs wrt) {
    std::unordered_set<Value> varying(wrt.begin(), wrt.end());
    for (const Node* node : nodes) {
        if (std::ranges::none_of(node->inputs, [&](Value input) { return varying.contains(input); }))
            continue;
        for (const Value output : node->outputs()) {
            if (is_float(output.dtype())) varying.insert(output);
        }
    }
    return varying;
}

/// Broadcasting is undone here, once for every rule. Elsewhere shapes differ only in how symbols spell them.
Value fit_to_input(const Node& node, Value input, Value gradient) {
    ensure(gradient.dtype() == input.dtype(), "a gradient must have its value's type");
    return node.op.broadcasts() ? sum_to_shape(gradient, input.shape()) : reshape(gradient, input.shape());
}

/// The gradient of each of the node's inputs, by its operator's rule. An input is never left out by default:
/// the rule has to answer for each float that varies, if only with a zero.
Gradients apply_rule(const Node& node, const Gradients& dys, const std::function<bool(Value)>& varies) {
    if (node.op.has_zero_gradient()) return {};
    Gradients partials =
        node.as<op::Scan>() ? scan_gradients(node, dys, varies) : node.op.gradient(node, dys[0]);
    for (size_t i = partials.size(); i < node.inputs.size(); ++i) {
        if (!is_float(node.inputs[i].dtype()) || !varies(node.inputs[i])) continue;
        throw unsupported(
            "node '{}': {} has no gradient rule for its input {}; --freeze the weights that come before it",
            node.origin->name, node.op.name(), i);
    }
    return partials;
}

}  // namespace

Gradients gradients(Inputs results, Inputs seeds, Inputs wrt) {
    ensure(results.size() == seeds.size(), "each result needs a seed");
    const std::vector<const Node*> nodes = nodes_behind(results);
    const std::unordered_set<Value> varying = varying_values(nodes, wrt);

    Totals totals;
    for (size_t i = 0; i < results.size(); ++i) {
        if (varying.contains(results[i])) totals.add(results[i], seeds[i]);
    }
    for (auto next = nodes.rbegin(); next != nodes.rend(); ++next) {
        const Node& node = **next;
        const OriginScope scope(*node.graph, {node.origin->name, Phase::Backward});
        Gradients dys;
        for (const Value output : node.outputs()) dys.push_back(totals.of(output));
        if (std::ranges::none_of(dys, &Value::operator bool)) continue;

        const auto varies = [&](Value value) { return varying.contains(value); };
        const Gradients partials = apply_rule(node, dys, varies);
        for (size_t i = 0; i < partials.size(); ++i) {
            const Value input = node.inputs[i];
            if (partials[i] && varies(input)) totals.add(input, fit_to_input(node, input, partials[i]));
        }
    }

    Gradients found;
    for (const Value value : wrt) found.push_back(totals.of(value));
    return found;
}

Gradients gradients(Value loss, Inputs wrt) {
    ensure(loss.rank() == 0, "a loss is a scalar");
    return gradients(Values{loss}, Values{scalar(loss.graph(), loss.dtype(), 1)}, wrt);
}

}  // namespace ortrain
