#include "tasks/per_example.h"

#include "ops/ops.h"

namespace ortrain {
namespace {

/// The input for a batch, of which `single` takes one example.
Value batch_input(Value single, int64_t batch_size) {
    Type type = single.type();
    if (type.shape.empty() || type.shape.front() != 1) type.shape.insert(type.shape.begin(), 1);
    type.shape.front() = batch_size;
    return input(single.graph(), label_of(single), type);
}

/// The heads, then the answers.
std::vector<Head*> all_heads(Objective& objective) {
    std::vector<Head*> all;
    for (std::vector<Head>* heads : {&objective.heads, &objective.answers}) {
        for (Head& head : *heads) all.push_back(&head);
    }
    return all;
}

/// The objective again, for one example of a batch, with random numbers of its own. It starts from the
/// running statistics that the example before it leaves.
Objective for_example(Objective objective, int64_t example, int64_t batch_size,
                      const std::vector<Computation::Update>& earlier) {
    std::vector<Value*> places;
    for (Computation::Update& update : objective.forward.updates) places.push_back(&update.value);
    for (Head* head : all_heads(objective)) {
        LossTerms& terms = head->terms;
        for (Value* value :
             {&head->output, &head->prediction, &terms.sum, &terms.count, &terms.correct, &terms.weight}) {
            if (*value) places.push_back(value);
        }
        for (auto& [name, offer] : head->offers) places.push_back(&offer);
    }
    Values values;
    for (const Value* place : places) values.push_back(*place);

    std::unordered_map<Value, Value> replacements;
    for (const Value single : objective.forward.inputs)
        replacements[single] = reshape(slice(batch_input(single, batch_size), 0, example, 1), single.shape());
    for (const auto& [statistic, value] : earlier) replacements[statistic] = value;
    for (const Node* node : nodes_behind(values)) {
        if (const auto* draw = node->as<op::Random>()) {
            const auto stream = static_cast<uint32_t>(draw->stream * batch_size + example);
            replacements[node->output()] = random_uniform(*node->graph, draw->shape, stream);
        }
    }
    values = substitute(values, replacements);
    for (size_t i = 0; i < places.size(); ++i) *places[i] = values[i];
    return objective;
}

void add(LossTerms& terms, const LossTerms& more) {
    for (const auto term : {&LossTerms::sum, &LossTerms::count, &LossTerms::correct, &LossTerms::weight}) {
        if (terms.*term) terms.*term = terms.*term + more.*term;
    }
}

/// The rows of all examples, if the value has one for its own.
Value joined(std::span<Head* const> examples, const std::function<Value(const Head&)>& value_of) {
    Values rows;
    for (const Head* head : examples) rows.push_back(value_of(*head));
    return rows.front().rank() > 0 && rows.front().dim(0) == 1 ? concat(rows, 0) : rows.front();
}

}  // namespace

Objective accumulate(const Objective& single, int64_t batch_size) {
    std::deque<Objective> examples{for_example(single, 0, batch_size, {})};
    Objective total = examples.front();
    const std::vector<Head*> heads = all_heads(total);
    std::vector<std::vector<Head*>> by_head;
    for (Head* first : all_heads(examples.front())) by_head.push_back({first});
    for (int64_t example = 1; example < batch_size; ++example) {
        Objective& next =
            examples.emplace_back(for_example(single, example, batch_size, total.forward.updates));
        total.forward.updates = next.forward.updates;
        for (size_t i = 0; i < heads.size(); ++i)
            add(heads[i]->terms, by_head[i].emplace_back(all_heads(next)[i])->terms);
    }
    for (Value& each : total.forward.inputs) each = batch_input(each, batch_size);
    for (size_t i = 0; i < heads.size(); ++i) {
        heads[i]->prediction = joined(by_head[i], &Head::prediction);
        for (auto& offer : heads[i]->offers)
            offer.second = joined(by_head[i], [&](const Head& head) { return head.offers.at(offer.first); });
        if (heads[i]->labels) heads[i]->labels = batch_input(heads[i]->labels, batch_size);
    }
    total.loss = total_loss(total.heads);
    return total;
}

}  // namespace ortrain
