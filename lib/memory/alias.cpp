#include "memory/alias.h"

#include <algorithm>
#include <set>

#include "memory/dependencies.h"
#include "memory/groups.h"

namespace ortrain {
namespace {

class BlockGatherer {
public:
    BlockGatherer(const Program& program, std::span<const KernelNeeds> needs, std::vector<int> order)
        : program_(program), needs_(needs), pins_(pinnings(program)), ends_(program.buffers.size(), 1) {
        plan_.order = std::move(order);
        plan_.block_of_buffer.assign(program.buffers.size(), -1);
        plan_.block_of_workspace.assign(program.kernels.size(), -1);

        for (const std::vector<BufferId>& run : contiguous_runs(program))
            grouped_.insert(run.begin(), run.end());

        const int steps = static_cast<int>(plan_.order.size());
        for (int step = 0; step < steps; ++step) {
            for (const View& input : kernel_at(step).inputs) ends_[input.buffer] = step + 1;
            for (const View& output : kernel_at(step).outputs) ends_[output.buffer] = step + 1;
        }
        for (BufferId buffer = 0; buffer < std::ssize(pins_); ++buffer) {
            if (pins_[buffer].to_end) ends_[buffer] = std::max(steps, 1);
        }
    }

    Plan gather() && {
        for (BufferId buffer = 0; buffer < std::ssize(pins_); ++buffer) {
            if (pins_[buffer].from_start) open_block(buffer, 0);
        }
        for (int step = 0; step < std::ssize(plan_.order); ++step) {
            share_blocks(step);
            for (const View& output : kernel_at(step).outputs) open_block(output.buffer, step);
            open_workspace(step);
        }
        // An empty output has no writer.
        for (const Port& port : program_.outputs) open_block(port.buffer, 0);
        return std::move(plan_);
    }

private:
    const Kernel& kernel_at(int step) const { return program_.kernels[plan_.order[step]]; }
    const KernelNeeds& needs_at(int step) const { return needs_[plan_.order[step]]; }

    void open_block(BufferId id, int step) {
        if (plan_.block_of_buffer[id] >= 0) return;
        const Buffer& buffer = program_.buffers[id];
        plan_.block_of_buffer[id] = static_cast<int>(plan_.blocks.size());
        plan_.blocks.push_back({buffer.name, buffer.kind, 0, buffer.bytes, step, ends_[id]});
    }

    void open_workspace(int step) {
        const int64_t bytes = needs_at(step).workspace_bytes;
        if (bytes == 0) return;
        plan_.block_of_workspace[plan_.order[step]] = static_cast<int>(plan_.blocks.size());
        plan_.blocks.push_back({kernel_at(step).origin, BufferKind::Workspace, 0, bytes, step, step + 1});
    }

    void share_blocks(int step) {
        const Kernel& kernel = kernel_at(step);
        std::vector<BufferId> taken;
        for (const KernelNeeds::InPlace pair : needs_at(step).in_place) {
            const BufferId old = kernel.inputs[pair.input].buffer;
            const BufferId fresh = kernel.outputs[pair.output].buffer;
            if (std::ranges::count(taken, old) > 0 || !can_replace(old, fresh, step)) continue;
            if (!overwrites_harmlessly(step, old, pair.output)) continue;
            taken.push_back(old);
            plan_.block_of_buffer[fresh] = plan_.block_of_buffer[old];
            plan_.blocks[plan_.block_of_buffer[old]].end = ends_[fresh];
        }
    }

    /// Whether one ends where the other begins. A smaller heir keeps the difference from being freed, so that
    /// may be no more than some padding.
    bool can_replace(BufferId old, BufferId fresh, int step) const {
        const int64_t unused = program_.buffers[old].bytes - program_.buffers[fresh].bytes;
        return plan_.block_of_buffer[old] >= 0 && ends_[old] == step + 1 && !pins_[old].to_end &&
               plan_.block_of_buffer[fresh] < 0 && !grouped_.contains(old) && !grouped_.contains(fresh) &&
               unused >= 0 && unused <= program_.buffers[old].bytes / 1024;
    }

    /// Whether the output would be the only one in the block, and may lie over every input that is in it.
    bool overwrites_harmlessly(int step, BufferId old, int output) const {
        const Kernel& kernel = kernel_at(step);
        const View& written = kernel.outputs[output];
        if (std::ranges::count(kernel.outputs, old, &View::buffer) > 0) return false;
        if (std::ranges::count(kernel.outputs, written.buffer, &View::buffer) > 1) return false;
        for (int input = 0; input < std::ssize(kernel.inputs); ++input) {
            if (kernel.inputs[input].buffer != old) continue;
            const bool allowed = std::ranges::any_of(needs_at(step).in_place, [&](KernelNeeds::InPlace pair) {
                return pair.input == input && pair.output == output;
            });
            if (!allowed || !same_layout(kernel.inputs[input], written)) return false;
        }
        return true;
    }

    const Program& program_;
    std::span<const KernelNeeds> needs_;
    std::vector<Pinning> pins_;
    std::vector<int> ends_;  ///< by buffer: the step after its last use
    std::set<BufferId> grouped_;
    Plan plan_;
};

}  // namespace

Plan gather_blocks(const Program& program, std::span<const KernelNeeds> needs, std::vector<int> order) {
    return BlockGatherer(program, needs, std::move(order)).gather();
}

}  // namespace ortrain
