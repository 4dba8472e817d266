#include "program/lower_loop.h"

#include <algorithm>
#include <set>
#include <unordered_set>
#include <utility>

#include "base/error.h"
#include "ops/sources.h"
#include "program/addends.h"
#include "program/fuse.h"
#include "program/lower.h"

namespace ortrain {
namespace {

constexpr double most_operations = 1 << 27;

Extents element_shape(const Extents& sequence) { return {sequence.begin() + 1, sequence.end()}; }

bool is_aligned(int64_t elements, DType dtype) {
    return elements * size_of(dtype) % kernel::Loop::alignment == 0;
}

/// Its elements are padded, so that each is aligned.
View add_sequence(ProgramBuilder& builder, DType dtype, const Extents& shape) {
    const int64_t size = element_count(element_shape(shape));
    const View padded =
        builder.add_temporary(dtype, {shape[0], align_up(size, kernel::Loop::alignment / size_of(dtype))});
    return reshaped(sliced(padded, 1, 0, size), shape).value();
}

/// The view itself where it lies as a Loop's operand must, and otherwise a copy that does.
View as_operand(ProgramBuilder& builder, const View& view, bool is_sequence) {
    const View element = is_sequence ? sliced(view, 0, 0, 1) : view;
    if (is_dense(element, row_major_order(view.rank())) && is_aligned(view.offset, view.dtype) &&
        (!is_sequence || is_aligned(view.strides[0], view.dtype)))
        return view;
    View copy = is_sequence ? add_sequence(builder, view.dtype, view.shape)
                            : builder.add_temporary(view.dtype, view.shape);
    builder.emit_copy(view, copy);
    return copy;
}

/// Each output is written to a place of its own, though a state and a sequence may be one value.
void separate_outputs(Program& body) {
    std::set<BufferId> taken;
    for (Port& port : body.outputs) {
        if (taken.insert(port.buffer).second) continue;
        const View source = view_of(port);
        body.buffers.push_back(Buffer(body.buffers[source.buffer]));
        port.buffer = static_cast<BufferId>(body.buffers.size()) - 1;
        const kernel::Map copy{{Instruction::load(port.dtype, 0)}, {{0}}};
        body.kernels.push_back({copy, {source}, {view_of(port)}, body.buffers.back().name});
    }
}

void mark_kept_weights(Program& body, size_t first_captured) {
    const std::span captured = std::span(body.inputs).subspan(first_captured);
    for (Kernel& kernel : body.kernels) {
        auto* matmul = std::get_if<kernel::MatMul>(&kernel.kind);
        if (matmul)
            matmul->keeps_b = std::ranges::count(captured, kernel.inputs[1].buffer, &Port::buffer) > 0;
    }
}

class LoopLowering {
public:
    LoopLowering(const Site& site, const op::Scan& scan)
        : site_(site),
          scan_(scan),
          loop_{.trips = site.inputs[scan.states].shape[0], .states = scan.states, .reverse = scan.reverse},
          results_(site.node.types.size()) {}

    std::vector<View> run() && {
        const Values wanted = add_outputs();
        Copies arguments = add_inputs(wanted);
        for (const Value result : copy_into(graph_, wanted, arguments))
            step_.outputs.push_back({std::to_string(step_.outputs.size()), result});
        loop_.body = std::make_shared<const Program>(compile_body());
        site_.builder.emit(loop_, std::move(inputs_), std::move(outputs_));
        return std::move(results_);
    }

private:
    /// Returns the body's values for them. A state that nobody reads afterwards may still feed the next step.
    Values add_outputs() {
        Values wanted;
        for (int i = 0; i < std::ssize(results_); ++i) {
            if (i >= scan_.states && !site_.is_read[i]) continue;
            const Type& type = site_.node.types[i];
            results_[i] = i < scan_.states ? site_.builder.add_temporary(type.dtype, to_extents(type.shape))
                                           : add_sequence(site_.builder, type.dtype, to_extents(type.shape));
            outputs_.push_back(results_[i]);
            wanted.push_back(scan_.body->results[i]);
        }
        return wanted;
    }

    /// Returns what stands for each of the body's arguments. Numbers go into the body, to become literals.
    Copies add_inputs(const Values& wanted) {
        const std::vector<const Node*> nodes = nodes_behind(wanted);
        const std::unordered_set<const Node*> needed(nodes.begin(), nodes.end());
        Copies copies;
        for (int i = 0; i < std::ssize(site_.inputs); ++i) {
            const Value argument = scan_.body->arguments[i];
            const bool is_state = i < scan_.states;
            const bool is_sequence = !is_state && i < scan_.states + scan_.sequences;
            if (!is_state && !needed.contains(&argument.node())) continue;
            const auto* number = made_by<op::Constant>(site_.node.input(i));
            if (!is_state && !is_sequence && number && number->value.size() == 1) {
                copies[argument] = constant(graph_, number->value);
                continue;
            }
            copies[argument] = step_.inputs.emplace_back(input(graph_, std::to_string(i), argument.type()));
            inputs_.push_back(as_operand(site_.builder, site_.inputs[i], is_sequence));
            loop_.sequences += is_sequence ? 1 : 0;
        }
        return copies;
    }

    Program compile_body() {
        Program body = lower(step_);
        separate_outputs(body);
        fold_addends(body);
        inline_maps(body);
        group_maps(body);
        // The outer Program holds the constants, since only it has memory that lasts.
        for (const auto& [buffer, contents] : std::exchange(body.constants, {})) {
            body.inputs.push_back({body.buffers[buffer].name, buffer, contents.dtype(), contents.shape()});
            inputs_.push_back(site_.builder.add_constant(contents));
        }
        mark_kept_weights(body, loop_.states + loop_.sequences);
        return body;
    }

    const Site& site_;
    const op::Scan& scan_;
    kernel::Loop loop_;
    Graph graph_;
    Computation step_;
    std::vector<View> inputs_;
    std::vector<View> outputs_;
    std::vector<View> results_;  ///< of the node, of which the outputs are some
};

}  // namespace

bool stays_a_loop(const Node& node) {
    if (const double size = unrolled_size(node); size > most_operations) {
        throw unsupported(
            "a loop comes to {:.0f} operations, and at most {:.0f} can run; use shorter sequences", size,
            most_operations);
    }
    const auto is_empty = [](Value x) { return product(x.shape()) == 0; };
    return node.input(node.as<op::Scan>()->states).dim(0).constant() > 1 &&
           std::ranges::none_of(node.inputs, is_empty) && std::ranges::none_of(node.outputs(), is_empty);
}

std::vector<View> lower_loop(const Site& site, const op::Scan& scan) {
    return LoopLowering(site, scan).run();
}

}  // namespace ortrain
