#include <utility>
#include <vector>

#include "kernels/reference/loops.h"
#include "kernels/reference/rules.h"

namespace ortrain::reference {
namespace {

/// Gives every instruction but the totals its value at one index.
void evaluate(std::span<const Instruction> expression, const Call& call, Index index,
              std::vector<Scalar>& values) {
    for (size_t i = 0; i < expression.size(); ++i) {
        const Instruction& step = expression[i];
        const auto operand = [&](int k) { return k < arity(step.op) ? values[step.operands[k]] : Scalar{}; };
        switch (step.kind) {
            case Instruction::Kind::Load: values[i] = call.input(step.operands[0]).at(index); break;
            case Instruction::Kind::Literal: values[i] = load(step.dtype, step.literal.data()); break;
            case Instruction::Kind::Total: break;
            case Instruction::Kind::Apply:
                values[i] = apply(step.op, expression[step.operands[0]].dtype, step.dtype, operand(0),
                                  operand(1), operand(2));
        }
    }
}

/// The Map's shape, with 1 in place of the axes that it does not reduce.
Extents reduced_shape(const kernel::Map& map, const Kernel& kernel) {
    Extents reduced(kernel.outputs[0].rank(), 1);
    for (size_t i = 0; i < map.results.size(); ++i) {
        if (map.results[i].combine == Combine::Replace) continue;
        const View& view = kernel.outputs[i];
        for (int axis = 0; axis < view.rank(); ++axis) {
            if (view.strides[axis] == 0) reduced[axis] = view.shape[axis];
        }
    }
    return reduced;
}

/// One after the other, since each may use those before it.
void find_row_totals(const Expression& expression, const Call& call, Extents& index,
                     std::vector<Scalar>& values) {
    for (size_t i = 0; i < expression.size(); ++i) {
        const Instruction& step = expression[i];
        if (step.kind != Instruction::Kind::Total) continue;
        values[i] = identity(step.combine, step.dtype);
        for (index.back() = 0; index.back() < call.output().view.shape.back(); ++index.back()) {
            evaluate(std::span(expression).first(i), call, index, values);
            values[i] = combined(step.combine, step.dtype, values[i], values[step.operands[0]]);
        }
    }
}

/// It writes a row only when it has read all of it.
void run_by_rows(const kernel::Map& map, const Call& call) {
    Extents rows = call.output().view.shape;
    const int64_t length = std::exchange(rows.back(), 1);
    std::vector<Scalar> values(map.expression.size());
    std::vector<std::vector<Scalar>> results;
    for (const auto [instruction, combine] : map.results)
        results.emplace_back(length, identity(combine, map.expression[instruction].dtype));
    for_each_index(rows, [&](Extents index) {
        find_row_totals(map.expression, call, index, values);
        for (index.back() = 0; index.back() < length; ++index.back()) {
            evaluate(map.expression, call, index, values);
            for (size_t i = 0; i < results.size(); ++i) {
                const auto [instruction, combine] = map.results[i];
                Scalar& result = results[i][index.back()];
                result = combined(combine, map.expression[instruction].dtype, result, values[instruction]);
            }
        }
        for (index.back() = 0; index.back() < length; ++index.back()) {
            for (int i = 0; i < std::ssize(results); ++i) call.output(i).set(index, results[i][index.back()]);
        }
    });
}

}  // namespace

void run(const kernel::Map& map, const Call& call) {
    if (map.has_row_totals()) return run_by_rows(map, call);
    const Extents reduced = reduced_shape(map, call.kernel);
    Extents kept = call.kernel.outputs[0].shape;
    for (size_t axis = 0; axis < kept.size(); ++axis) kept[axis] /= reduced[axis];

    const int outputs = static_cast<int>(map.results.size());
    std::vector<Scalar> values(map.expression.size());
    std::vector<Scalar> totals(outputs);
    Extents inner(kept.size());
    Extents index(kept.size());
    for_each_index(kept, [&](const Extents& outer) {
        for (int i = 0; i < outputs; ++i) {
            totals[i] = identity(map.results[i].combine, call.output(i).view.dtype);
        }
        do {
            for (size_t axis = 0; axis < index.size(); ++axis) index[axis] = outer[axis] + inner[axis];
            evaluate(map.expression, call, index, values);
            for (int i = 0; i < outputs; ++i) {
                const auto [instruction, combine] = map.results[i];
                totals[i] = combined(combine, call.output(i).view.dtype, totals[i], values[instruction]);
                if (combine == Combine::Replace) call.output(i).set(index, totals[i]);
            }
        } while (next_index(inner, reduced));
        for (int i = 0; i < outputs; ++i) {
            if (map.results[i].combine != Combine::Replace) call.output(i).set(outer, totals[i]);
        }
    });
}

std::vector<KernelNeeds::InPlace> map_in_place(const Kernel& kernel) {
    const auto& map = std::get<kernel::Map>(kernel.kind);
    std::vector<KernelNeeds::InPlace> pairs;
    for (int output = 0; output < std::ssize(kernel.outputs); ++output) {
        if (map.results[output].combine != Combine::Replace) continue;
        for (int input = 0; input < std::ssize(kernel.inputs); ++input) {
            if (size_of(kernel.inputs[input].dtype) == size_of(kernel.outputs[output].dtype)) {
                pairs.push_back({input, output});
            }
        }
    }
    return pairs;
}

}  // namespace ortrain::reference
