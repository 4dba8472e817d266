#include "program/elide_copies.h"

#include <algorithm>

#include "program/uses.h"

namespace ortrain {
namespace {

bool is_copy(const Kernel& kernel) {
    const auto* map = std::get_if<kernel::Map>(&kernel.kind);
    return map && map->expression.size() == 1 && kernel.inputs.size() == 1 &&
           map->results[0].combine == Combine::Replace;
}

bool writes_any_layout(const Kernel& kernel) {
    return std::holds_alternative<kernel::Attention>(kernel.kind) ||
           std::holds_alternative<kernel::FlashAttention>(kernel.kind);
}

}  // namespace

void elide_copies(Program& program) {
    const Uses uses(program);
    for (Kernel& copy : program.kernels) {
        if (!is_copy(copy)) continue;
        const View& from = copy.inputs[0];
        const View& to = copy.outputs[0];
        if (!uses.is_private(from.buffer) || uses.readers[from.buffer].size() > 1 || uses.is_port[to.buffer])
            continue;
        Kernel& maker = program.kernels[uses.writers[from.buffer].front()];
        if (!writes_any_layout(maker)) continue;
        const auto made = std::ranges::find(maker.outputs, from.buffer, &View::buffer);
        if (!is_dense(from) || from.size() != made->size()) continue;
        if (const auto direct = alongside(to, from, *made); direct && direct->strides.back() == 1) {
            *made = *direct;
            copy.outputs.clear();
        }
    }
    std::erase_if(program.kernels, [](const Kernel& kernel) { return kernel.outputs.empty(); });
}

}  // namespace ortrain
