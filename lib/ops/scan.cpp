#include "ops/scan.h"

#include <algorithm>
#include <unordered_set>

#include "base/error.h"
#include "base/joined.h"
#include "base/limits.h"
#include "ops/convolution.h"
#include "ops/matmul.h"
#include "ops/movement.h"
#include "ops/pointwise.h"
#include "ops/sources.h"

namespace ortrain {
namespace {

Type element_type(Value sequence) {
    if (sequence.rank() == 0) throw bad_input("a scalar cannot be scanned");
    return {sequence.dtype(), {sequence.shape().begin() + 1, sequence.shape().end()}};
}

Type sequence_type(const Dim& length, Type element) {
    element.shape.insert(element.shape.begin(), length);
    return element;
}

bool may_match(const Type& a, const Type& b) { return a.dtype == b.dtype && may_be_equal(a.shape, b.shape); }

/// nodes_behind() without the older nodes, so that a loop costs nothing for all that came before it.
std::vector<const Node*> nodes_since(int first_id, Values pending) {
    std::vector<const Node*> nodes;
    std::unordered_set<const Node*> seen;
    while (!pending.empty()) {
        const Node& node = pending.back().node();
        pending.pop_back();
        if (node.id < first_id || !seen.insert(&node).second) continue;
        nodes.push_back(&node);
        pending.insert(pending.end(), node.inputs.begin(), node.inputs.end());
    }
    std::ranges::sort(nodes, {}, &Node::id);
    return nodes;
}

/// Whether the gradient should read its result back rather than compute it again.
bool is_costly(const Node& node) {
    return node.as<op::MatMul>() || node.as<op::Conv>() || node.as<op::ConvGradInput>();
}

/// A cell adds its projected input to its matmul. Taping the sum spares the gradient reading both.
void tape_sum_instead(Value sum, std::span<Value> costly) {
    if (!is_pointwise(sum, ScalarOp::Add)) return;
    const auto term = std::ranges::find_first_of(costly, sum.node().inputs);
    if (term != costly.end() && term->type() == sum.type()) *term = sum;
}

/// Moves what a step built on its arguments into a body, and makes the Scan round it.
class Closer {
public:
    Closer(const Scanned& inputs, const Scanned& arguments, int first_id)
        : inputs_(inputs), first_id_(first_id), body_(std::make_shared<ScanBody>()) {
        for (const Value state : arguments.states) states_.push_back(bind(state));
        for (size_t i = 0; i < inputs.sequences.size(); ++i) {
            sequence_of_.emplace(arguments.sequences[i], inputs.sequences[i]);
        }
    }

    Scanned close(const Scanned& results, bool reverse) {
        const OriginScope scope(body_->graph, graph().origin());
        Values tape = states_;
        for (const Node* node : nodes_since(first_id_, joined(results.states, results.sequences))) {
            if (node->as<op::Random>()) draw_for_each_step(*node);
            if (std::ranges::none_of(node->inputs, [&](Value input) { return varies(input); })) continue;
            for (const Value input : node->inputs) inside(input);
            const OriginScope origin(
                body_->graph, {node->origin->name, std::max(node->origin->phase, graph().origin().phase)});
            copy_node(body_->graph, *node, copies_);
            for (const Value output : node->outputs()) varying_.insert(output);
            tape_sum_instead(copies_.at(node->output()), std::span(tape).subspan(states_.size()));
            if (is_costly(*node)) tape.push_back(copies_.at(node->output()));
        }
        for (const Value state : results.states) body_->results.push_back(inside(state));
        for (const Value element : results.sequences) {
            if (!sequence_of_.contains(element)) stack_up(inside(element));
        }
        // The gradient finds these among the results. Until it does they are unused, and cost nothing.
        for (const Value value : tape) stack_up(value);

        const Node& node = add_node(reverse);
        Scanned outputs;
        for (int i = 0; i < std::ssize(states_); ++i) outputs.states.push_back(node.output(i));
        for (const Value element : results.sequences) {
            outputs.sequences.push_back(sequence_of_.contains(element)
                                            ? sequence_of_.at(element)
                                            : node.output(result_index_.at(copies_.at(element))));
        }
        return outputs;
    }

private:
    /// Inputs of the Scan, and the arguments that stand for them.
    struct Group {
        Values inputs;
        Values arguments;
    };

    Graph& graph() const { return inputs_.sequences[0].graph(); }
    const Dim& length() const { return inputs_.sequences[0].dim(0); }
    bool varies(Value value) const { return varying_.contains(value) || sequence_of_.contains(value); }

    Value bind(Value state) {
        varying_.insert(state);
        return copies_[state] = argument(body_->graph, state.type());
    }

    /// The value's stand-in. Sequences and captured values become inputs when first read.
    Value inside(Value value) {
        const auto [copy, is_new] = copies_.try_emplace(value);
        if (!is_new) return copy->second;
        const bool scanned = sequence_of_.contains(value);
        Group& group = scanned ? sequences_ : captured_;
        group.inputs.push_back(scanned ? sequence_of_.at(value) : value);
        return copy->second = group.arguments.emplace_back(argument(body_->graph, value.type()));
    }

    void draw_for_each_step(const Node& random) {
        const Shape shape = sequence_type(length(), random.types[0]).shape;
        sequence_of_.emplace(random.output(),
                             random_uniform(graph(), shape, random.as<op::Random>()->stream));
    }

    void stack_up(Value element) {
        if (result_index_.emplace(element, body_->results.size()).second) body_->results.push_back(element);
    }

    const Node& add_node(bool reverse) {
        if (sequences_.inputs.empty()) {
            sequences_ = {{iota(graph(), length())}, {argument(body_->graph, {DType::I64, {}})}};
        }
        // A node has at least one result.
        if (body_->results.empty()) stack_up(sequences_.arguments[0]);
        body_->arguments = joined(joined(states_, sequences_.arguments), captured_.arguments);
        const op::Scan op{body_, static_cast<int>(states_.size()), static_cast<int>(sequences_.inputs.size()),
                          reverse};
        return graph().add(op, joined(joined(inputs_.states, sequences_.inputs), captured_.inputs)).node();
    }

    const Scanned& inputs_;
    int first_id_;  // of the nodes that the step added
    std::shared_ptr<ScanBody> body_;
    Values states_;
    Group sequences_;
    Group captured_;
    Copies copies_;
    std::unordered_set<Value> varying_;
    std::unordered_map<Value, Value> sequence_of_;
    std::unordered_map<Value, int> result_index_;
};

}  // namespace

std::vector<Type> op::Scan::infer(Inputs inputs) const {
    const Dim& length = inputs[states].dim(0);
    for (int i = 0; i < std::ssize(inputs); ++i) {
        const Type& given = body->arguments[i].type();
        const Type expected = i >= states && i < states + sequences ? sequence_type(length, given) : given;
        if (!may_match(inputs[i].type(), expected)) {
            throw bad_input("a loop was given {} where it takes {}", inputs[i].type(), expected);
        }
    }
    std::vector<Type> types;
    for (int i = 0; i < std::ssize(body->results); ++i) {
        const Type& type = body->results[i].type();
        if (i < states && !may_match(type, inputs[i].type())) {
            throw unsupported("a loop's state has to keep its type, but goes from {} to {}", inputs[i].type(),
                              type);
        }
        types.push_back(i < states ? inputs[i].type() : sequence_type(length, type));
    }
    return types;
}

Values op::Scan::expand(const Node& node) const {
    const int64_t length = node.input(states).dim(0).constant();
    if (length > most_unrolled_steps) {
        throw unsupported("a loop has {} steps, and at most {} can be planned", length, most_unrolled_steps);
    }
    if (const double size = unrolled_size(node); size > most_graph_nodes) {
        throw unsupported(
            "a loop comes to {:.0f} operations, and at most {} can be planned; use shorter sequences", size,
            most_graph_nodes);
    }
    Values results(node.inputs.begin(), node.inputs.begin() + states);
    std::vector<Values> elements(node.types.size(), Values(length));
    for (int64_t step = 0; step < length; ++step) {
        const int64_t index = reverse ? length - 1 - step : step;
        Copies copies;
        for (int i = 0; i < std::ssize(node.inputs); ++i) {
            Value given = i < states ? results[i] : node.input(i);
            if (i >= states && i < states + sequences) given = squeeze(slice(given, 0, index, 1), {0});
            copies.emplace(body->arguments[i], given);
        }
        results = copy_into(*node.graph, body->results, copies);
        for (size_t i = states; i < results.size(); ++i) elements[i][index] = results[i];
    }
    results.resize(node.types.size());
    for (size_t i = states; i < results.size(); ++i) {
        results[i] = length == 0 ? full(*node.graph, node.types[i], 0) : stack(std::move(elements[i]), 0);
    }
    return results;
}

Scanned scan(const Scanned& inputs, bool reverse, const std::function<Scanned(const Scanned&)>& step) {
    const Value first = inputs.sequences.at(0);
    Graph& graph = first.graph();
    const int first_id = graph.size();
    Scanned arguments;
    for (const Value state : inputs.states) arguments.states.push_back(argument(graph, state.type()));
    for (const Value sequence : inputs.sequences) {
        arguments.sequences.push_back(argument(graph, element_type(sequence)));
        if (provably_differ(sequence.dim(0), first.dim(0))) {
            throw bad_input("sequences of {} and {} elements cannot be scanned together", first.dim(0),
                            sequence.dim(0));
        }
    }
    const Scanned results = step(arguments);
    ensure(results.states.size() == inputs.states.size(), "a step gives as many states as it takes");
    return Closer(inputs, arguments, first_id).close(results, reverse);
}

double unrolled_size(const Node& node) {
    const auto* loop = node.as<op::Scan>();
    if (loop == nullptr) return 1;
    double step = 0;
    for (const Node* inner : nodes_behind(loop->body->results)) step += unrolled_size(*inner);
    return step * static_cast<double>(node.input(loop->states).dim(0).lower_bound());
}

Value argument(Graph& graph, Type type) { return graph.add(op::Argument{graph.size(), std::move(type)}); }

}  // namespace ortrain
