#include "tasks/batch.h"

#include <unordered_set>

#include "ops/ops.h"

namespace ortrain {
namespace {

void add_missing(Values& values, const Values& more) {
    std::unordered_set<Value> known(values.begin(), values.end());
    std::ranges::copy_if(more, back_inserter(values),
                         [&](Value value) { return known.insert(value).second; });
}

/// A later call moves the running statistics on from where the earlier ones left them.
void chain(std::vector<Computation::Update>& updates, const std::vector<Computation::Update>& later) {
    std::unordered_map<Value, Value> left;
    for (const auto& [statistic, value] : updates) left[statistic] = value;
    for (auto [statistic, value] : later) {
        const auto earlier = std::ranges::find(updates, statistic, &Computation::Update::state);
        if (earlier == updates.end()) {
            updates.push_back({statistic, value});
        } else {
            earlier->value = substitute({&value, 1}, left).front();
        }
    }
}

}  // namespace

Value Batch::find(std::string_view name) const {
    const auto found = std::ranges::find(forward_.inputs, name, label_of);
    return found == forward_.inputs.end() ? Value() : *found;
}

Value Batch::field(const std::string& name, const Type& type) {
    if (const Value known = find(name)) return known;
    return forward_.inputs.emplace_back(input(graph_, name, type));
}

Values Batch::call(const Module& module, const Arguments& arguments) {
    return join(module, options_.call, arguments);
}

Values Batch::call_frozen(const Module& module, const Arguments& arguments, Batching batching) {
    return join(module, {{}, true, batching, options_.call.purpose}, arguments);
}

Values Batch::join(const Module& module, CallOptions options, const Arguments& arguments) {
    const OriginScope origin(graph_, {});
    options.number = calls_++;
    const Computation called = module.call(graph_, options, arguments);
    add_missing(forward_.inputs, called.inputs);
    add_missing(forward_.state, called.state);
    chain(forward_.updates, called.updates);
    Values outputs;
    for (const Computation::Output& output : called.outputs) outputs.push_back(output.value);
    return outputs;
}

Value Batch::whole(Value rows) {
    if (options_.other_examples == 0) return rows;
    Type type = rows.type();
    type.shape.front() = options_.other_examples;
    const Value others = input(graph_, fmt::format("ortrain.others{}", shared_.size()), type);
    shared_.push_back({rows, others});
    return concat({rows, others}, 0);
}

LossTerms Batch::own_terms(Value losses) const {
    const int64_t others = options_.other_examples;
    if (others == 0) return each_element(losses);
    const Dim own = losses.dim(0) - others;
    LossTerms terms = each_element(slice(losses, 0, 0, own));
    // The other parts count their own losses, but only this part can pass their gradients to its rows.
    const Value theirs = sum_all(slice(losses, 0, own, others));
    terms.sum = terms.sum + (theirs - stop_gradient(theirs));
    return terms;
}

}  // namespace ortrain
