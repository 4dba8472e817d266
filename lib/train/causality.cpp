#include "train/causality.h"

#include "ops/sources.h"
#include "train/objective.h"
#include "transform/lookahead.h"

namespace ortrain {
namespace {

/// Enough tokens to show any window or pooling, and few enough that their masks cost nothing.
constexpr int64_t open_length = 24;

InputShapes short_shapes(const Task& task) {
    InputShapes shapes;
    for (const auto& [name, type] : task.needed_inputs()) {
        Shape& shape = shapes[name] = type->shape;
        for (size_t axis = 0; axis < shape.size(); ++axis) {
            if (!shape[axis].is_constant()) shape[axis] = axis == 0 ? 1 : open_length;
        }
    }
    return shapes;
}

/// A mask with a row for each query comes with the data, so the graph cannot tell what it hides.
bool is_square_mask(Value input, Value tokens) {
    return input.rank() > 2 && input.dim(-1) == tokens.dim(-1) && input.dim(-2) == tokens.dim(-1) &&
           (input.rank() > 3 || label_of(input).find("mask") != std::string::npos);
}

/// Masks that hide nothing, and tokens that are no padding.
Feeds plain_feeds(Inputs inputs, Value tokens) {
    constexpr double ordinary_token = 3;
    Feeds feeds;
    for (const Value input : inputs) {
        if (input.rank() > 2) continue;
        Tensor& tensor = feeds[label_of(input)] = Tensor(input.dtype(), to_extents(input.shape()));
        for (int64_t i = 0; i < tensor.size(); ++i)
            tensor.set_number(i, input == tokens ? ordinary_token : 1);
    }
    return feeds;
}

std::optional<Lookahead> lookahead_of(const Head& head, Inputs inputs) {
    // An encoder may see all of its own input.
    const auto decoded = std::ranges::find(inputs, "decoder_input_ids", label_of);
    const Value tokens = decoded != inputs.end() ? *decoded : head.labels;
    if (std::ranges::any_of(inputs, [&](Value input) { return is_square_mask(input, tokens); }))
        return std::nullopt;
    const int last = head.output.rank() - 1;
    return find_lookahead(head.output, head.class_axis == last ? last - 1 : last, tokens,
                          plain_feeds(inputs, tokens));
}

}  // namespace

void check_causality(const Task& task) {
    if (std::ranges::count(task.settings.losses, LossKind::CausalLm) == 0) return;
    Graph graph;
    Objective objective;
    try {
        objective = build_objective(graph, task, {short_shapes(task), true});
    } catch (const Error&) {
        return;  // the step for the data's own shapes names the fault, if it has it too
    }
    for (const Head& head : objective.heads) {
        if (head.kind != LossKind::CausalLm) continue;
        if (const std::optional<Lookahead> ahead = lookahead_of(head, objective.forward.inputs)) {
            throw bad_input(
                "{}: '{}' at position {} depends on the token at position {}, so causal-lm would only teach "
                "it to copy the next token; export a decoder with its causal mask, or give labels for each "
                "position and use --loss cross-entropy",
                task.path.string(), head.target, ahead->position, ahead->token);
        }
    }
}

}  // namespace ortrain
