#include "program/addends.h"

#include "program/uses.h"

namespace ortrain {
namespace {

bool is_plain_sum(const Kernel& kernel) {
    const auto* map = std::get_if<kernel::Map>(&kernel.kind);
    return map && kernel.inputs.size() == 2 && map->expression.size() == 3 &&
           map->expression.back().op == ScalarOp::Add;
}

/// The MatMul that gives the sum's result, where `side` is the sum's input that `maker` makes.
std::optional<Kernel> with_addend(Kernel maker, const Kernel& sum, int side) {
    auto* matmul = std::get_if<kernel::MatMul>(&maker.kind);
    const View& seen = sum.inputs[side];
    View& made = maker.outputs[0];
    if (!matmul || matmul->adds) return std::nullopt;
    if (seen.size() != made.size() || !is_dense(seen) || !same_layout(seen, sum.outputs[0]))
        return std::nullopt;

    const auto addend = alongside(sum.inputs[1 - side], seen, made);
    if (!addend || addend->buffer == made.buffer || addend->strides[axis_order(made).back()] != 1)
        return std::nullopt;
    matmul->adds = true;
    maker.inputs.insert(maker.inputs.begin() + 2, *addend);
    made.buffer = sum.outputs[0].buffer;
    return maker;
}

}  // namespace

void fold_addends(Program& program) {
    const Uses uses(program);
    std::vector<Kernel>& kernels = program.kernels;
    for (Kernel& sum : kernels) {
        if (!is_plain_sum(sum)) continue;
        // The later of two matmuls takes the other's result, so that neither has to wait.
        const int later = sum.inputs[1].buffer > sum.inputs[0].buffer ? 1 : 0;
        for (const int side : {later, 1 - later}) {
            const BufferId buffer = sum.inputs[side].buffer;
            if (!uses.is_private(buffer) || uses.readers[buffer].size() > 1) continue;
            Kernel& maker = kernels[uses.writers[buffer].front()];
            auto folded = with_addend(maker, sum, side);
            if (!folded) continue;
            sum = std::move(*folded);
            maker.outputs.clear();
            break;
        }
    }
    std::erase_if(kernels, [](const Kernel& kernel) { return kernel.outputs.empty(); });
}

}  // namespace ortrain
