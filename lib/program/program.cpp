#include "program/program.h"

#include <fmt/ranges.h>

namespace ortrain {
namespace {

std::string describe(const std::vector<View>& views) {
    std::vector<std::string> parts;
    for (const View& view : views) {
        std::string text = fmt::format("%{}", view.buffer);
        if (view.offset != 0) text += fmt::format("+{}", view.offset);
        text += format_extents(view.shape);
        if (!is_dense(view, row_major_order(view.rank())))
            text += fmt::format("/{}", format_extents(view.strides));
        parts.push_back(std::move(text));
    }
    return fmt::format("{}", fmt::join(parts, ", "));
}

std::string describe_functions(const kernel::Map& map) {
    std::string text;
    for (const Instruction& instruction : map.expression) {
        if (instruction.kind == Instruction::Kind::Apply) text += fmt::format(" {}", instruction.op);
        if (instruction.kind == Instruction::Kind::Total)
            text += fmt::format(" Total{}", op_of(instruction.combine));
    }
    return text;
}

}  // namespace

std::string_view format_as(BufferKind kind) {
    switch (kind) {
        case BufferKind::Parameter: return "parameter";
        case BufferKind::OptimizerState: return "optimizer_state";
        case BufferKind::Constant: return "constant";
        case BufferKind::Input: return "input";
        case BufferKind::Activation: return "activation";
        case BufferKind::Gradient: return "gradient";
        case BufferKind::Workspace: return "workspace";
    }
    bug("unknown kind of buffer");
}

std::string describe(const Kernel& kernel) {
    const auto* map = std::get_if<kernel::Map>(&kernel.kind);
    return fmt::format("{} = {}({}){}  # {}", describe(kernel.outputs), kernel.name(),
                       describe(kernel.inputs), map ? describe_functions(*map) : "", kernel.origin);
}

}  // namespace ortrain
