#include "onnx/weights/roles.h"

#include "onnx/file/linear_models.h"
#include "onnx/weights/clones.h"
#include "onnx/weights/names.h"
#include "onnx/weights/transforms.h"
#include "onnx/weights/uses.h"
#include "onnx/weights/values.h"

namespace ortrain {
namespace {

using Role = Weight::Role;

struct Verdict {
    Role role;
    std::string_view reason;
};

Verdict parameter(std::string_view reason) { return {Role::Parameter, reason}; }
Verdict constant(std::string_view reason) { return {Role::Constant, reason}; }

bool is_per_channel(const Tensor& tensor) { return std::ranges::count(tensor.shape(), tensor.size()) > 0; }

/// A batch norm that is spelled out has nothing but its names to tell its statistics by.
bool is_named_as_statistic(std::string_view name) {
    return std::ranges::any_of(
        std::array{"running_mean", "running_var", "moving_mean", "moving_variance"},
        [&](std::string_view part) { return name.find(part) != std::string_view::npos; });
}

/// Where an operator has no input meant for weights, the elements have to speak.
Verdict judge_by_value(std::string_view name, const Tensor& value, uint32_t uses) {
    if (value.size() == 1 && (uses & Use::Operand) && name.ends_with("bias")) return parameter("a bias");
    if (value.size() == 1) return constant("a scalar");
    if (is_additive_mask(value) || is_binary(value)) return constant("a mask");
    if (is_sinusoid_table(value)) return constant("a table of sines and cosines");
    if (is_geometric_series(value)) return constant("a geometric series, such as the slopes of ALiBi");
    if (is_named_as_statistic(name)) return constant("a statistic of a spelled-out batch norm");
    if (uses & Use::Table) return parameter("an embedding table");
    if ((uses & Use::ScoreOffset) && value.rank() > 1 && is_uniform(value)) return constant("a mask");
    if (uses & Use::Operand) return parameter("combined with activations");
    if (uses & Use::InputScaling) {
        return is_per_channel(value) ? constant("normalises the input")
                                     : parameter("combined with the input");
    }
    if (uses & Use::State)
        return is_uniform(value) ? constant("a blank initial state") : parameter("an initial state");
    if (uses & Use::Frequency) return constant("frequencies of sines and cosines");
    return constant("read by no input that takes weights");
}

/// Further from its layer, one number for many outputs is rather an epsilon or an offset.
bool is_bias(const Tensor& value, uint32_t uses) {
    if ((uses & Use::Operand) && (value.size() == 1 || is_binary(value))) return false;
    return !is_additive_mask(value) && !is_sinusoid_table(value);
}

Verdict judge_by_use(std::string_view name, const Tensor& value, uint32_t uses) {
    if (value.size() == 0) return constant("empty");
    if (uses & Use::Statistic) return {Role::Statistic, "a batch norm's running statistic"};
    if (uses & Use::Slope) return parameter("a PRelu's slope");
    if (uses & Use::LoneBias) return parameter("a layer's bias");
    if (value.rank() == 0) return judge_by_value(name, value, uses);
    if (uses & (Use::Layer | Use::Factor)) return parameter("a layer's weight or bias");
    if (uses & Use::Affine) return parameter("a normalisation's scale or shift");
    if ((uses & Use::Bias) && is_bias(value, uses)) return parameter("a layer's bias");
    if (uses & Use::GroupFiller) {
        if (!is_uniform(value)) return parameter("a normalisation's scale or shift");
        if (uses == Use::GroupFiller) return constant("the ones or zeros of a spelled-out GroupNorm");
    }
    return judge_by_value(name, value, uses);
}

/// Weighs what the exporter says, and its habits, against a tensor's use.
class Exporter {
public:
    Exporter(const Decoded& model, const std::set<std::string>& untied, bool has_parameter_initializers)
        : model_(model),
          untied_(untied),
          has_parameter_initializers_(has_parameter_initializers),
          is_torchscript_(
              model.producer == "pytorch" &&
              std::ranges::any_of(model.graph.nodes,
                                  [](const OnnxNode& node) { return node.name.starts_with('/'); })),
          ends_in_linear_model_(std::ranges::any_of(
              model.graph.nodes, [](const OnnxNode& node) { return is_linear_model(node.op_type); })) {}

    Verdict review(const Dataflow::Stored& stored, uint32_t uses, Verdict by_use) const {
        const std::string name(stored.name);
        if (!model_.homes.contains(name)) return constant("stored inside a function");
        if (by_use.role == Role::Statistic || stored.value.size() == 0) return by_use;
        if (model_.producer == "skl2onnx" && ends_in_linear_model_)
            return uses & Use::Layer ? by_use : constant("fitted by an earlier step of the pipeline");
        // PyTorch declares these parameters too, where a module has only turned their gradient off.
        if (by_use.role == Role::Parameter || model_.declared_kinds.contains(name)) {
            if (const auto transform = fixed_transform(stored.value, uses & Use::Layer))
                return constant(*transform);
        }
        if (untied_.contains(name)) return by_use;
        if (const auto kind = model_.declared_kinds.find(name); kind != model_.declared_kinds.end()) {
            if (kind->second == "PARAMETER") return parameter("declared a parameter");
            if (kind->second == "BUFFER") return constant("declared a buffer");
            if (kind->second == "CONSTANT_TENSOR") return constant("declared a constant");
        }
        if (is_named_scalar(stored, uses)) return parameter("a scalar of the module's state");
        if (by_use.role != Role::Parameter) return by_use;

        // PyTorch never rearranges these, so it would have declared them.
        if (!model_.declared_kinds.empty() && uses == Use::Affine && is_uniform(stored.value)) {
            return constant("fills in for a normalisation without scale or shift");
        }
        if (!model_.declared_kinds.empty() && (uses & Use::LoneBias) && stored.value.rank() == 0)
            return constant("a scalar");
        const bool is_blank_bias =
            (uses & Use::Bias) && stored.value.rank() > 0 && stored.value.number() == 0;
        if (stored.in_node && has_parameter_initializers_ &&
            (model_.producer == "pytorch" || (is_uniform(stored.value) && !is_blank_bias))) {
            return constant("a Constant node, in a model whose weights are initializers");
        }
        return by_use;
    }

private:
    /// TorchScript's exporter keeps the numbers of the program in Constant nodes, so a scalar initializer
    /// that has a module's name for it is a learnt gate or temperature.
    bool is_named_scalar(const Dataflow::Stored& stored, uint32_t uses) const {
        return is_torchscript_ && !stored.in_node && stored.value.size() == 1 &&
               (uses & (Use::Operand | Use::Bias)) && is_attribute_path(stored.name);
    }

    const Decoded& model_;
    const std::set<std::string>& untied_;
    bool has_parameter_initializers_;
    bool is_torchscript_;
    bool ends_in_linear_model_;
};

std::vector<std::string> aliases_of(std::string_view name, const Dataflow& flow) {
    std::vector<std::string> aliases;
    for (const auto& [node, slot] : flow.readers(name)) {
        if (node->op_type == "Identity") aliases.emplace_back(result_of(*node));
    }
    return aliases;
}

}  // namespace

std::vector<Judged> judge_tensors(const Decoded& model, const std::set<std::string>& untied,
                                  bool finds_clones) {
    const Dataflow flow(model.graph);
    auto uses = find_uses(flow);
    std::vector<Verdict> by_use;
    bool has_parameter_initializers = false;
    for (const Dataflow::Stored& stored : flow.stored()) {
        // A number that is also read elsewhere, such as 1 or an epsilon, is nobody's bias.
        if (flow.readers(stored.name).size() > 1 && stored.value.size() == 1 && stored.value.number() != 0 &&
            (uses[stored.name] & Use::Operand))
            uses[stored.name] &= ~uint32_t{Use::LoneBias};
        by_use.push_back(judge_by_use(stored.name, stored.value, uses[stored.name]));
        has_parameter_initializers |= by_use.back().role == Role::Parameter && !stored.in_node &&
                                      !untied.contains(std::string(stored.name));
    }

    const Exporter exporter(model, untied, has_parameter_initializers);
    const std::set<std::string_view> clones =
        finds_clones ? find_clones(flow, model.producer == "pytorch") : std::set<std::string_view>();
    std::vector<Judged> all;
    for (size_t i = 0; i < by_use.size(); ++i) {
        const Dataflow::Stored& stored = flow.stored()[i];
        const auto [role, reason] = exporter.review(stored, uses[stored.name], by_use[i]);
        const bool is_learnt = role != Role::Constant;
        if (stored.in_node && by_use[i].role == Role::Constant && stored.value.size() <= 1) continue;
        all.push_back({
            .weight = {std::string(stored.name), is_learnt ? recover_name(stored.name, flow) : "",
                       stored.value, role, std::string(reason)},
            .uses = uses[stored.name],
            .readers = flow.readers(stored.name).size(),
            .may_be_merged =
                is_learnt && (clones.contains(stored.name) ||
                              (by_use[i].role != Role::Constant && flow.readers(stored.name).size() > 1 &&
                               is_uniform(stored.value))),
            .aliases = aliases_of(stored.name, flow),
        });
    }
    return all;
}

}  // namespace ortrain
