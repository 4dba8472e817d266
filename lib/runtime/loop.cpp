#include "runtime/loop.h"

#include <algorithm>
#include <utility>

#include "base/joined.h"
#include "runtime/executable.h"

namespace ortrain {
namespace {

/// As state, the ports lie at the bottom of the body's plan and share no block, so they can be moved out.
Program with_ports_as_state(Program body) {
    body.state = joined(std::exchange(body.inputs, {}), std::exchange(body.outputs, {}));
    std::ranges::sort(body.state, {}, &Port::buffer);
    return body;
}

class LoopKernel final : public PreparedKernel {
public:
    LoopKernel(const Kernel& kernel, const std::shared_ptr<Provider>& provider, int64_t alignment)
        : kernel_(kernel),
          loop_(std::get<kernel::Loop>(kernel.kind)),
          body_(with_ports_as_state(*loop_.body), provider, alignment),
          addresses_(loop_.body->buffers.size()) {
        upcoming_.reserve(kernel.inputs.size() + kernel.outputs.size());
        for (const Port& port : body_.program().state) port_bytes_ += align_up(bytes_of(port), alignment);
        bytes_ = body_.plan().arena_bytes - port_bytes_;
        for (int i = 0; i < loop_.states; ++i) spares_.push_back(reserve(bytes_of(loop_.body->outputs[i])));
        for (const int index : body_.plan().order) {
            const Kernel& inner = body_.program().kernels[index];
            launches_.push_back({index, reserve(body_.prepared(index)->needs().kept_bytes),
                                 std::vector<const std::byte*>(inner.inputs.size()),
                                 std::vector<std::byte*>(inner.outputs.size())});
        }
    }

    KernelNeeds needs() const override { return {bytes_}; }

    void run(const Operands& operands) override {
        for (size_t buffer = 0; buffer < addresses_.size(); ++buffer)
            addresses_[buffer] = block_at(operands, body_.plan().block_of_buffer[buffer]);
        for (int64_t trip = 0; trip < loop_.trips; ++trip) {
            find_upcoming(operands, std::min(trip + 1, loop_.trips - 1));
            bind_ports(operands, trip);
            for (Launch& launch : launches_) {
                const Operands inner = operands_of(launch, operands);
                if (trip == 0) body_.prepared(launch.kernel)->begin(inner);
                body_.prepared(launch.kernel)->run(inner);
            }
        }
    }

private:
    struct Launch {
        int kernel = 0;
        int64_t kept = 0;  ///< where that memory begins in the workspace
        std::vector<const std::byte*> inputs;
        std::vector<std::byte*> outputs;
    };

    int64_t bytes_of(const Port& port) const { return loop_.body->buffers[port.buffer].bytes; }

    int64_t reserve(int64_t bytes) {
        return std::exchange(bytes_, bytes_ + align_up(bytes, body_.plan().alignment));
    }

    /// Null for a port's.
    std::byte* block_at(const Operands& operands, int block) const {
        const int64_t offset = block < 0 ? -1 : body_.plan().blocks[block].offset - port_bytes_;
        return offset < 0 ? nullptr : operands.workspace + offset;
    }

    /// A state takes turns between its output and a spare, so that the last trip writes the output.
    std::byte* state_after(const Operands& operands, int state, int64_t trip) const {
        if (trip < 0) return const_cast<std::byte*>(operands.inputs[state]);
        return (loop_.trips - trip) % 2 == 1 ? operands.outputs[state] : operands.workspace + spares_[state];
    }

    /// From a sequence's start to that trip's element, in bytes.
    int64_t offset_at(const View& sequence, int64_t trip) const {
        return (loop_.reverse ? loop_.trips - 1 - trip : trip) * sequence.strides[0] *
               size_of(sequence.dtype);
    }

    void bind_ports(const Operands& operands, int64_t trip) {
        for (int i = 0; i < std::ssize(operands.inputs); ++i) {
            std::byte*& address = addresses_[loop_.body->inputs[i].buffer];
            address = i < loop_.states ? state_after(operands, i, trip - 1)
                                       : const_cast<std::byte*>(operands.inputs[i]);
            if (i >= loop_.states && i < loop_.states + loop_.sequences)
                address += offset_at(kernel_.inputs[i], trip);
        }
        for (int i = 0; i < std::ssize(operands.outputs); ++i) {
            addresses_[loop_.body->outputs[i].buffer] =
                i < loop_.states ? state_after(operands, i, trip)
                                 : operands.outputs[i] + offset_at(kernel_.outputs[i], trip);
        }
    }

    void find_upcoming(const Operands& operands, int64_t trip) {
        upcoming_.clear();
        const auto add = [&](const std::byte* start, const View& sequence) {
            upcoming_.emplace_back(start + offset_at(sequence, trip),
                                   sequence.size() / loop_.trips * size_of(sequence.dtype));
        };
        for (int i = loop_.states; i < loop_.states + loop_.sequences; ++i)
            add(operands.inputs[i], kernel_.inputs[i]);
        for (int i = loop_.states; i < std::ssize(operands.outputs); ++i)
            add(operands.outputs[i], kernel_.outputs[i]);
        std::ranges::sort(upcoming_, std::greater{}, &std::span<const std::byte>::size);
    }

    Operands operands_of(Launch& launch, const Operands& outer) const {
        const Kernel& inner = body_.program().kernels[launch.kernel];
        const auto first_element = [&](const View& view) {
            return addresses_[view.buffer] + view.offset * size_of(view.dtype);
        };
        std::ranges::transform(inner.inputs, launch.inputs.begin(), first_element);
        std::ranges::transform(inner.outputs, launch.outputs.begin(), first_element);
        return {launch.inputs, launch.outputs,
                block_at(outer, body_.plan().block_of_workspace[launch.kernel]),
                outer.workspace + launch.kept, upcoming_};
    }

    Kernel kernel_;
    kernel::Loop loop_;
    Executable body_;

    // The workspace has the body's arena without its ports, then the spare states, then what kernels keep.
    int64_t port_bytes_ = 0;
    int64_t bytes_ = 0;
    std::vector<int64_t> spares_;

    std::vector<Launch> launches_;
    std::vector<std::byte*> addresses_;  ///< of the body's buffers, in this trip
    std::vector<std::span<const std::byte>> upcoming_;
};

}  // namespace

std::unique_ptr<PreparedKernel> prepare_loop(const Kernel& kernel, const std::shared_ptr<Provider>& provider,
                                             int64_t alignment) {
    return std::make_unique<LoopKernel>(kernel, provider, alignment);
}

}  // namespace ortrain
