#include "transform/widen.h"

#include "ops/dequantize.h"
#include "ops/pointwise.h"
#include "ops/scan.h"
#include "ops/sources.h"

namespace ortrain {
namespace {

Values widen_into(Graph& graph, Inputs values, Copies& wide);

/// The node's only result, on inputs that are wide already.
Value widen(Graph& graph, const Node& node, const Values& inputs) {
    const Value before = node.output();
    if (!is_float(before.dtype())) return graph.add(node.op, inputs);

    if (node.as<op::Input>()) return input(graph, label_of(before), {DType::F64, before.shape()});
    if (const auto* stored = node.as<op::Parameter>()) {
        return parameter(graph, stored->label, stored->initial.cast(DType::F64));
    }
    if (const auto* stored = node.as<op::Constant>()) return constant(graph, stored->value.cast(DType::F64));
    if (is_pointwise(before, ScalarOp::Cast)) return cast(inputs[0], DType::F64);
    if (node.as<op::Dequantize>()) {
        const Values narrow{inputs[0], cast(inputs[1], DType::F32), cast(inputs[2], DType::F32)};
        return cast(graph.add(node.op, narrow), DType::F64);
    }
    return cast(graph.add(node.op, inputs), DType::F64);  // random numbers are always float32
}

/// A loop stays a loop, so that its gradient is the one that training takes.
Values widen_loop(Graph& graph, op::Scan loop, const Values& inputs) {
    const auto body = std::make_shared<ScanBody>();
    Copies wide;
    for (const Value narrow : loop.body->arguments) {
        const Type type{is_float(narrow.dtype()) ? DType::F64 : narrow.dtype(), narrow.shape()};
        body->arguments.push_back(wide[narrow] = argument(body->graph, type));
    }
    body->results = widen_into(body->graph, loop.body->results, wide);
    loop.body = body;
    return graph.add(loop, inputs).node().outputs();
}

/// `wide` starts with what stands for a loop's arguments.
Values widen_into(Graph& graph, Inputs values, Copies& wide) {
    const auto widened = [&](Inputs narrow) {
        Values found;
        for (const Value value : narrow) found.push_back(wide.at(value));
        return found;
    };
    for (const Node* node : nodes_behind(values)) {
        if (node->as<op::Argument>()) continue;
        const OriginScope origin(graph, *node->origin);
        const auto* loop = node->as<op::Scan>();
        const Values results = loop ? widen_loop(graph, *loop, widened(node->inputs))
                                    : Values{widen(graph, *node, widened(node->inputs))};
        ensure(results.size() == node->types.size(), "only a loop has several results");
        for (int i = 0; i < std::ssize(results); ++i) wide.emplace(node->output(i), results[i]);
    }
    return widened(values);
}

}  // namespace

Values in_float64(Inputs values) {
    Copies wide;
    return values.empty() ? Values() : widen_into(values.front().graph(), values, wide);
}

}  // namespace ortrain
