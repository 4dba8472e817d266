#include "tasks/objective.h"

#include "autodiff/gradients.h"
#include "ops/ops.h"

namespace ortrain {
namespace {

/// Visits those that are there. The objective may be const.
void for_each_value(auto& objective, const auto& visit) {
    const auto offer = [&](auto&... values) { ((values ? visit(values) : void()), ...); };
    for (auto* heads : {&objective.heads, &objective.answers}) {
        for (auto& head : *heads) {
            auto& [sum, count, correct, weight] = head.terms;
            offer(head.output, head.prediction, head.labels, sum, count, correct, weight);
            for (auto& [name, value] : head.offers) offer(value);
        }
    }
    for (auto& rows : objective.shared) offer(rows.own, rows.others);
    for (auto& update : objective.forward.updates) offer(update.value);
    offer(objective.loss);
}

}  // namespace

Values Objective::values() const {
    Values all;
    for_each_value(*this, [&](Value value) { all.push_back(value); });
    return all;
}

Objective Objective::substituted(const std::unordered_map<Value, Value>& replacements) const {
    const Values replaced = substitute(values(), replacements);
    Objective other = *this;
    auto next = replaced.begin();
    for_each_value(other, [&](Value& value) { value = *next++; });
    return other;
}

Values Objective::results() const {
    if (loss) return {loss};
    Values outputs;
    for (const Head& answer : answers) outputs.push_back(answer.output);
    return outputs;
}

Gradients Objective::gradients_of(Inputs wrt) const {
    if (loss) return gradients(loss, wrt);
    Values seeds;
    for (const Head& head : heads) seeds.push_back(head.labels);
    return gradients(results(), seeds, wrt);
}

Names Objective::descriptions() const {
    Names sentences;
    for (const Head& head : heads) sentences.push_back("loss: " + head.description);
    return sentences;
}

Value total_loss(const std::vector<Head>& heads) {
    Value loss;
    for (const Head& head : heads) {
        if (head.takes(LabelKind::Gradient)) continue;
        const Value part = head.weight == 1 ? head.terms.mean() : head.weight * head.terms.mean();
        loss = loss ? loss + cast(part, loss.dtype()) : part;
    }
    return loss;
}

}  // namespace ortrain
