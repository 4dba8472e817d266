#include "autodiff/scan.h"

#include "autodiff/gradients.h"
#include "ops/ops.h"
#include "ops/scan.h"

namespace ortrain {
namespace {

/// Picks a gradient from what the backward loop gives.
using Pick = std::function<Value(const Scanned&)>;

/// The backward loop as it is put together, from outer values and inner ones, of the forward body's graph.
class BackwardLoop {
public:
    void capture(Value outer, Value inner) { captured_.emplace(inner, outer); }

    void read(Value sequence, Value element) {
        inputs_.sequences.push_back(sequence);
        arguments_.sequences.push_back(element);
    }

    Pick carry(Value start, Value current, Value next) {
        inputs_.states.push_back(start);
        arguments_.states.push_back(current);
        results_.states.push_back(next);
        return [at = results_.states.size() - 1](const Scanned& outputs) { return outputs.states[at]; };
    }

    Pick collect(Value element) {
        results_.sequences.push_back(element);
        return [at = results_.sequences.size() - 1](const Scanned& outputs) { return outputs.sequences[at]; };
    }

    Scanned run(bool reverse) const {
        return scan(inputs_, reverse, [&](const Scanned& step) -> Scanned {
            Copies copies = captured_;
            for (size_t i = 0; i < step.states.size(); ++i)
                copies.emplace(arguments_.states[i], step.states[i]);
            for (size_t i = 0; i < step.sequences.size(); ++i) {
                copies.emplace(arguments_.sequences[i], step.sequences[i]);
            }
            Graph& graph = step.sequences[0].graph();
            return {copy_into(graph, results_.states, copies), copy_into(graph, results_.sequences, copies)};
        });
    }

private:
    Copies captured_;
    Scanned inputs_;
    Scanned arguments_;
    Scanned results_;
};

/// The sum over all steps of a captured value's gradient. For a weight matrix, which each step multiplies by,
/// A and B of each step's matmul are collected instead, for one long matmul after the loop.
Pick sum_over_steps(BackwardLoop& loop, Value captured, Value term) {
    if (!made_by<op::MatMul>(term) || term.rank() != 2) {
        const Value sum = argument(term.graph(), term.type());
        return loop.carry(zeros_like(captured), sum, sum + term);
    }
    const Pick a = loop.collect(matrix_transpose(term.node().input(0)));
    const Pick b = loop.collect(term.node().input(1));
    return [a, b](const Scanned& outputs) {
        return matmul(matrix_transpose(flatten(a(outputs), 0, 2)), flatten(b(outputs), 0, 2));
    };
}

/// Gives the loop what a forward step was given, and all that it recorded. The rest is computed again.
void replay_forward_step(BackwardLoop& loop, const Node& node) {
    const op::Scan& op = *node.as<op::Scan>();
    for (int i = op.states; i < std::ssize(node.inputs); ++i) {
        if (i < op.states + op.sequences) {
            loop.read(node.input(i), op.body->arguments[i]);
        } else {
            loop.capture(node.input(i), op.body->arguments[i]);
        }
    }
    for (int i = op.states; i < std::ssize(node.types); ++i) loop.read(node.output(i), op.body->results[i]);
}

/// The gradient of each of the body's arguments, given those of its results. A state's is always needed, by
/// the step before.
Gradients step_gradients(const Node& node, const Gradients& seeds,
                         const std::function<bool(Value)>& is_wanted) {
    const op::Scan& op = *node.as<op::Scan>();
    Values results;
    Values given;
    for (size_t i = 0; i < seeds.size(); ++i) {
        if (!seeds[i]) continue;
        results.push_back(op.body->results[i]);
        given.push_back(seeds[i]);
    }
    std::vector<int> wanted;
    Values wrt;
    for (int i = 0; i < std::ssize(node.inputs); ++i) {
        if (i < op.states ? !seeds[i] : !is_wanted(node.input(i))) continue;
        wanted.push_back(i);
        wrt.push_back(op.body->arguments[i]);
    }
    const Gradients found = gradients(results, given, wrt);
    Gradients all(node.inputs.size());
    for (size_t i = 0; i < wanted.size(); ++i) all[wanted[i]] = found[i];
    return all;
}

}  // namespace

Gradients scan_gradients(const Node& node, const Gradients& dys,
                         const std::function<bool(Value)>& is_wanted) {
    const op::Scan& op = *node.as<op::Scan>();
    Graph& inner = op.body->arguments[0].graph();
    const OriginScope scope(inner, node.graph->origin());
    BackwardLoop loop;
    replay_forward_step(loop, node);

    Gradients seeds(dys.size());
    for (int i = 0; i < std::ssize(dys); ++i) {
        if (i < op.states ? !is_float(node.types[i].dtype) : !dys[i]) continue;
        seeds[i] = argument(inner, op.body->results[i].type());
        if (i >= op.states) loop.read(dys[i], seeds[i]);
    }
    const Gradients terms = step_gradients(node, seeds, is_wanted);

    std::vector<Pick> picks(node.inputs.size());
    for (int i = 0; i < std::ssize(picks); ++i) {
        if (i < op.states && seeds[i]) {
            picks[i] = loop.carry(dys[i] ? dys[i] : zeros_like(node.input(i)), seeds[i],
                                  terms[i] ? terms[i] : zeros_like(seeds[i]));
        } else if (terms[i]) {
            const bool is_sequence = i < op.states + op.sequences;
            picks[i] = is_sequence ? loop.collect(terms[i]) : sum_over_steps(loop, node.input(i), terms[i]);
        }
    }
    const Scanned outputs = loop.run(!op.reverse);
    Gradients found;
    for (const Pick& pick : picks) found.push_back(pick ? pick(outputs) : Value());
    return found;
}

}  // namespace ortrain
