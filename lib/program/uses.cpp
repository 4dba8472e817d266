#include "program/uses.h"

#include <algorithm>

namespace ortrain {

Uses::Uses(const Program& program)
    : readers(program.buffers.size()), writers(program.buffers.size()), is_port(program.buffers.size()) {
    for (int place = 0; place < std::ssize(program.kernels); ++place) {
        const auto note = [&](std::vector<int>& places) {
            if (places.empty() || places.back() != place) places.push_back(place);
        };
        for (const View& input : program.kernels[place].inputs) note(readers[input.buffer]);
        for (const View& output : program.kernels[place].outputs) note(writers[output.buffer]);
    }
    for (const auto* ports : {&program.state, &program.inputs, &program.outputs}) {
        for (const Port& port : *ports) is_port[port.buffer] = true;
    }
}

bool Uses::changes_between(BufferId buffer, int after, int before) const {
    const auto next = std::ranges::upper_bound(writers[buffer], after);
    return next != writers[buffer].end() && *next < before;
}

void Touched::add(const Kernel& kernel) {
    for (const View& input : kernel.inputs) read.insert(input.buffer);
    for (const View& output : kernel.outputs) written.insert(output.buffer);
}

bool Touched::must_precede(const Kernel& kernel) const {
    const auto is_written = [&](const View& view) { return written.contains(view.buffer); };
    const auto is_touched = [&](const View& view) { return is_written(view) || read.contains(view.buffer); };
    return std::ranges::any_of(kernel.inputs, is_written) || std::ranges::any_of(kernel.outputs, is_touched);
}

std::vector<bool> kernels_after(const Program& program, std::vector<bool> buffers) {
    std::vector<bool> kernels;
    for (const Kernel& kernel : program.kernels) {
        kernels.push_back(std::ranges::any_of(
            kernel.inputs, [&](const View& input) -> bool { return buffers[input.buffer]; }));
        if (!kernels.back()) continue;
        for (const View& output : kernel.outputs) buffers[output.buffer] = true;
    }
    return kernels;
}

std::vector<bool> buffers_before_gemms(const Program& program) {
    std::vector<bool> before(program.buffers.size());
    for (auto kernel = program.kernels.rbegin(); kernel != program.kernels.rend(); ++kernel) {
        const bool leads_there = std::ranges::any_of(kernel->outputs, [&](const View& output) -> bool {
            return before[output.buffer] && !is_state(program.buffers[output.buffer].kind);
        });
        // What is merely added to a weight's gradient is one itself.
        const bool is_matmul = std::holds_alternative<kernel::MatMul>(kernel->kind);
        const size_t multiplied = is_matmul ? 2 : is_gemm(*kernel) ? kernel->inputs.size() : 0;
        for (size_t i = 0; i < kernel->inputs.size(); ++i) {
            if (leads_there || i < multiplied) before[kernel->inputs[i].buffer] = true;
        }
    }
    return before;
}

BufferId add_buffer_like(Program& program, BufferId model, int64_t bytes) {
    program.buffers.push_back({program.buffers[model].name, program.buffers[model].kind, bytes});
    return static_cast<BufferId>(program.buffers.size()) - 1;
}

bool is_gemm(const Kernel& kernel) {
    return std::holds_alternative<kernel::MatMul>(kernel.kind) ||
           std::holds_alternative<kernel::Conv>(kernel.kind) ||
           std::holds_alternative<kernel::Attention>(kernel.kind) ||
           std::holds_alternative<kernel::FlashAttention>(kernel.kind) ||
           std::holds_alternative<kernel::Loop>(kernel.kind);
}

}  // namespace ortrain
