#include "program/overlap.h"

#include <numeric>
#include <unordered_map>

#include "program/uses.h"

namespace ortrain {
namespace {

/// From the first element of the first view to the last of the last.
template <class Byte>
int64_t spanned_elements(std::span<Byte* const> addresses, std::span<const View> views) {
    return (addresses[views.size() - 1] - addresses[0]) / size_of(views[0].dtype) + views.back().size();
}

class Cutter {
public:
    explicit Cutter(Program& program) : program_(program), uses_(program) {}

    void run() {
        for (Kernel& kernel : program_.kernels) {
            for (View& input : kernel.inputs) follow(input.buffer);
            if (std::holds_alternative<kernel::Collective>(kernel.kind)) {
                cut(std::move(kernel));
            } else {
                kernels_.push_back(std::move(kernel));
            }
        }
        for (Port& port : program_.outputs) follow(port.buffer);
        program_.kernels = std::move(kernels_);
    }

private:
    void follow(BufferId& buffer) const {
        if (const auto moved = moved_.find(buffer); moved != moved_.end()) buffer = moved->second;
    }

    void cut(Kernel start) {
        if (std::get<kernel::Collective>(start.kind).kind == CollectiveKind::AllReduce) work_in_place(start);
        Kernel finish = start;
        std::get<kernel::Collective>(start.kind).stage = kernel::Collective::Stage::Start;
        std::get<kernel::Collective>(finish.kind).stage = kernel::Collective::Stage::Finish;
        View& token = start.outputs.back();
        token.buffer = add_buffer_like(program_, token.buffer, size_of(token.dtype));
        finish.inputs.back() = token;
        kernels_.push_back(std::move(start));
        kernels_.push_back(std::move(finish));
    }

    /// What something else reads too, as when two weights have one gradient, is copied to its result first.
    void work_in_place(Kernel& sum) {
        const int count = static_cast<int>(sum.inputs.size()) - 1;
        for (int i = 0; i < count; ++i) {
            View& input = sum.inputs[i];
            View& output = sum.outputs[i];
            if (uses_.is_port[input.buffer] || uses_.readers[input.buffer].size() > 1 ||
                std::ranges::count(sum.inputs, input.buffer, &View::buffer) > 1) {
                kernels_.push_back(
                    {kernel::Map{{Instruction::load(input.dtype, 0)}, {{0}}}, {input}, {output}, sum.origin});
                input = output;
            } else {
                moved_[output.buffer] = input.buffer;
                output = input;
            }
        }
        std::vector<int>& group = sum.groups.emplace_back(count);
        std::iota(group.begin(), group.end(), 0);
    }

    Program& program_;
    Uses uses_;
    std::unordered_map<BufferId, BufferId> moved_;
    std::vector<Kernel> kernels_;
};

}  // namespace

void overlap_collectives(Program& program) { Cutter(program).run(); }

void run_collective(const Kernel& kernel, const Operands& operands, Collectives& collectives) {
    const auto& collective = std::get<kernel::Collective>(kernel.kind);
    if (collective.stage == kernel::Collective::Stage::Finish) return collectives.finish();

    // The last operand on each side is the token that keeps the collectives in order.
    const auto data = [](const std::vector<View>& views) { return std::span(views).first(views.size() - 1); };
    const int64_t count = collective.kind == CollectiveKind::ReduceScatter
                              ? spanned_elements(operands.inputs, data(kernel.inputs))
                              : spanned_elements(operands.outputs, data(kernel.outputs));
    collectives.start(collective.kind, kernel.inputs[0].dtype, operands.inputs[0], operands.outputs[0],
                      count);
}

}  // namespace ortrain
