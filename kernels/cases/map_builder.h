#pragma once

#include <fmt/ranges.h>

#include "kernels/cases/cases.h"

namespace ortrain::cases {

/// Writes a Map's expression. Its operands are broadcast to the shape.
class MapBuilder {
public:
    MapBuilder(std::string_view name, Extents shape) : shape_(std::move(shape)) {
        case_.kernel.origin = fmt::format("{} over {}", name, shape_);
    }

    int input(const View& view, std::vector<double> values = {}) {
        const auto index = static_cast<int>(case_.kernel.inputs.size());
        case_.kernel.inputs.push_back(broadcast(view, shape_));
        if (!values.empty()) case_.values[index] = std::move(values);
        return add(Instruction::load(view.dtype, index));
    }

    int number(double value, DType dtype = DType::F32) { return add(Instruction::number(dtype, value)); }
    int cast(int a, DType to) { return add(Instruction::apply(to, ScalarOp::Cast, a)); }

    int apply(ScalarOp op, int a, int b = -1, int c = -1) {
        return add(Instruction::apply(is_comparison(op) ? DType::Bool : type(op == ScalarOp::Where ? b : a),
                                      op, a, b, c));
    }

    int total(Combine combine, int a) { return add(Instruction::total(type(a), combine, a)); }

    MapBuilder& output(int value, View view, Combine combine = Combine::Replace) {
        view.dtype = type(value);
        case_.kernel.outputs.push_back(broadcast(view, shape_));
        map_.results.push_back({value, combine});
        return *this;
    }

    DType type(int value) const { return map_.expression[value].dtype; }

    Case done() {
        case_.kernel.kind = map_;
        return case_;
    }

private:
    int add(const Instruction& instruction) {
        map_.expression.push_back(instruction);
        return static_cast<int>(map_.expression.size()) - 1;
    }

    Extents shape_;
    kernel::Map map_;
    Case case_;
};

}  // namespace ortrain::cases
