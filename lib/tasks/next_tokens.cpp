#include "tasks/next_tokens.h"

#include <nlohmann/json.hpp>

#include "data/model_files.h"
#include "model/signature.h"
#include "ops/ops.h"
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

bool is_architecture(const ModelSetup& setup, std::string_view ending) {
    const nlohmann::json kinds = ModelFiles(setup.path).json("config.json")["architectures"];
    return std::ranges::any_of(kinds, [&](const nlohmann::json& kind) {
        return kind.is_string() && kind.get<std::string>().ends_with(ending);
    });
}

bool scores_vocabulary(const ModelSetup& setup) {
    return ModelFiles(setup.path).json("config.json")["vocab_size"] ==
           Signature::of(setup).classes.value_or(0);
}

void refuse_another_loss(const Settings& settings, std::string_view task) {
    if (settings.names_a_loss() || settings.new_head || settings.targets.size() > 1 ||
        !settings.loss_weights.empty()) {
        throw bad_input(
            "--task {} takes the cross-entropy of the model's own logits; leave out --loss, --loss-output, "
            "--loss-weight and --new-head",
            task);
    }
}

Head token_head(Batch& batch, const Task& task) {
    Head head{.target = task.targets.front(), .class_axis = 2, .output = batch.call(task.module()).front()};
    if (head.output.rank() != 3 || !is_float(head.output.dtype()) || head.target == "last_hidden_state") {
        throw bad_input(
            "{} needs a score for each position and token, but '{}' is {}; export the model with its "
            "language-model head",
            task.name(), head.target, head.output.type());
    }
    head.use(causal_lm_loss);
    if (!batch.options().has_loss) return head;
    const ClassOptions& classes = task.settings.classes;
    head.ignored = classes.ignored.value_or(ignored_label);
    head.labels = batch.field(std::string(labels_name), head.labels_type());
    head.terms = head.loss->terms({at_least_float32(head.prediction), head.labels, head.class_axis, classes});
    return head;
}

bool is_language_model(const ModelSetup& setup) {
    if (setup.source.folder.empty() || setup.settings.names_a_loss() || setup.settings.new_head) return false;
    if (is_architecture(setup, ""))
        return is_architecture(setup, "ForCausalLM") || is_architecture(setup, "LMHeadModel");
    const ModelFiles files(setup.path);
    const bool chats = !files.find("chat_template.jinja").empty() ||
                       !files.json("tokenizer_config.json")["chat_template"].empty();
    return chats && scores_vocabulary(setup);
}

Value token_ids(const Batch& batch, const Head& head) {
    const Shape shape = head.labels_type().shape;
    const auto fits = [&](Value input) {
        return is_integer(input.dtype()) && label_of(input) != mask_name && input.rank() > 1 &&
               std::ranges::equal(input.shape(), shape, std::not_fn(provably_differ));
    };
    if (const Value ids = batch.find("input_ids"); ids && fits(ids)) return ids;
    const Values& fields = batch.forward().inputs;
    if (const auto ids = std::ranges::find_if(fields, fits); ids != fields.end()) return *ids;
    throw bad_input(
        "causal-lm needs an input of token ids and a score for each token at each position, but '{}' is "
        "{} and no integer input is {}; choose another --loss or --target",
        head.target, head.output.type(), format_shape(shape));
}

Value token_mask(Batch& batch, const Model& model, const Shape& shape) {
    if (const Value mask = batch.find(mask_name)) {
        if (mask.rank() == std::ssize(shape)) return mask;
        throw bad_input("causal-lm needs an {} of shape {}, but it is {}; export the model with such a mask",
                        mask_name, format_shape(shape), mask.type());
    }
    if (!batch.offers(mask_name)) return {};
    const std::vector<OnnxValue>& inputs = model.graph().inputs;
    const auto declared = std::ranges::find(inputs, mask_name, &OnnxValue::name);
    const DType dtype = declared != inputs.end() && declared->type ? declared->type->dtype : DType::I64;
    return batch.field(std::string(mask_name), {dtype, shape});
}

Value next_tokens(Value tokens, Value mask) {
    const auto unless_padding = [&](Value labels) {
        return mask ? where(cast(mask, DType::Bool), labels, ignored_label) : labels;
    };
    const int time = tokens.rank() - 1;
    const Value longer = pad_axis(unless_padding(cast(tokens, DType::I64)), time, 0, 1, ignored_label);
    return unless_padding(slice(longer, time, 1, tokens.dim(time)));
}

void check_causality(const Task& task) {
    if (!task.settings.has_loss(LabelKind::NextTokens)) return;
    Graph graph;
    Objective objective;
    try {
        objective = build_objective(graph, task, {.call = {short_shapes(task), true}, .has_loss = false});
    } catch (const Error&) {
        return;  // the step for the data's own shapes names the fault, if it has it too
    }
    for (const Head& head : objective.answers) {
        if (!head.takes(LabelKind::NextTokens) || !head.labels) continue;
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
