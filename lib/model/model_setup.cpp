#include "model/model_setup.h"

#include "base/glob.h"
#include "model/edits.h"
#include "model/input_axes.h"
#include "model/pretrained.h"

namespace ortrain {
namespace {

using Role = Weight::Role;

bool matches(std::string_view pattern, const Weight& weight) {
    return matches_glob(pattern, weight.name) ||
           (!weight.recovered_name.empty() && matches_glob(pattern, weight.recovered_name));
}

const std::string& original_of(const Weight& weight) { return weight.tie ? weight.tie->to : weight.name; }

Names matching(std::string_view pattern, const std::vector<Weight>& weights, Role role) {
    Names names;
    for (const Weight& weight : weights) {
        if (weight.role == role && matches(pattern, weight)) names.push_back(original_of(weight));
    }
    return names;
}

void check_pattern(std::string_view flag, const std::string& pattern, const std::vector<Weight>& weights) {
    if (pattern == "*") return;
    Names known;
    for (const Weight& weight : weights) {
        if (matches(pattern, weight)) return;
        known.push_back(weight.recovered_name.empty() ? weight.name : weight.recovered_name);
    }
    throw bad_input("{} '{}' matches no parameter; {}", flag, pattern, suggestion(pattern, known));
}

/// A pattern reaches constants only where it matches no parameter, so `layer4.*` never trains an epsilon.
Names chosen_by(const std::string& pattern, const std::vector<Weight>& weights) {
    Names names = matching(pattern, weights, Role::Parameter);
    if (!names.empty() || pattern == "*") return names;
    names = matching(pattern, weights, Role::Constant);
    if (names.empty()) {
        throw bad_input(
            "--train '{}' matches only running statistics, which have no gradient; "
            "--batch-norm train updates them",
            pattern);
    }
    return names;
}

bool trains_all(const Settings& settings) {
    return settings.train.empty() && settings.lora.empty() && std::ranges::count(settings.freeze, "*") == 0;
}

std::set<std::string> choose_trained(const ModelSetup& setup) {
    const Settings& settings = setup.settings;
    const std::vector<Weight>& weights = setup.model.weights();
    for (const std::string& pattern : settings.train) check_pattern("--train", pattern, weights);
    for (const std::string& pattern : settings.freeze) check_pattern("--freeze", pattern, weights);

    const Names fresh = fresh_weights(setup.model);
    std::set<std::string> trained(fresh.begin(), fresh.end());
    if (!settings.lora.empty() && !settings.ties.as_version_1)
        std::ranges::copy(fresh_head(setup.model, setup.targets), std::inserter(trained, trained.end()));
    for (const std::string& pattern : trains_all(settings) ? Names{"*"} : settings.train) {
        for (const std::string& name : chosen_by(pattern, weights)) trained.insert(name);
    }
    for (const std::string& pattern : settings.freeze) {
        // Beside --train or fresh weights, "freeze everything" can only mean everything else.
        if (pattern == "*") continue;
        for (const Weight& weight : weights) {
            if (matches(pattern, weight)) trained.erase(original_of(weight));
        }
    }
    return trained;
}

void check_value_exists(std::string_view flag, const std::string& name, const OnnxGraph& graph) {
    Names known;
    for (const OnnxValue& value : graph.outputs) known.push_back(value.name);
    for (const OnnxNode& node : graph.nodes)
        known.insert(known.end(), node.outputs.begin(), node.outputs.end());
    if (!name.empty() && std::ranges::count(known, name) > 0) return;
    throw bad_input("{} '{}' is no value of the model; {}", flag, name, suggestion(name, known));
}

/// The scores themselves, where an output only labels them with their classes.
const std::string& before_zip_map(const OnnxGraph& graph, const std::string& output) {
    const auto zip = std::ranges::find_if(graph.nodes, [&](const OnnxNode& node) {
        return node.op_type == "ZipMap" && node.inputs.size() == 1 && node.outputs == Names{output};
    });
    return zip == graph.nodes.end() ? output : zip->inputs.front();
}

/// Whether an output is picked from a table that holds no numbers, such as the names of the classes.
bool is_text(const OnnxGraph& graph, std::string_view name) {
    for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
        if (node->op_type == "LinearClassifier" && !node->outputs.empty() && node->outputs[0] == name)
            return true;
        if (!node->inputs.empty() && std::ranges::count(node->outputs, name) > 0) name = node->inputs.front();
    }
    return graph.unreadable_initializers.contains(name);
}

/// Converters put a predicted class before the scores, and only the scores have a gradient.
Names first_float_outputs(const Model& model, size_t count) {
    Names names;
    for (const OnnxValue& output : model.graph().outputs) {
        if (names.size() < count &&
            (output.type ? is_float(output.type->dtype) : !is_text(model.graph(), output.name)))
            names.push_back(before_zip_map(model.graph(), output.name));
    }
    if (names.size() == count) return names;
    // With no float output at all, the loss says what is wrong with the first, and `inspect` can list that.
    if (count == 1 && !model.graph().outputs.empty()) return {model.graph().outputs.front().name};
    throw bad_input("{} has {}, but needs one for each loss; name the values to train with --target",
                    model.path().string(), counted(std::ssize(names), "float output"));
}

void check_heads(const Settings& settings, size_t targets) {
    const size_t losses = settings.losses.size();
    if (losses > 1 && losses != targets) {
        throw bad_input(
            "--loss is given {} times and --target {}; give one --loss for each --target, or one for all",
            losses, targets);
    }
    if (const size_t weights = settings.loss_weights.size(); weights > 0 && weights != targets) {
        throw bad_input("there are {} but {}; give one --loss-weight for each", counted(targets, "target"),
                        counted(weights, "loss weight"));
    }
    const size_t nones = std::ranges::count(settings.losses, LabelKind::Gradient, &Loss::labels);
    if (nones > 0 && (nones < losses || !settings.loss_weights.empty())) {
        throw bad_input("--loss none goes with no other loss and no --loss-weight; give it alone");
    }
}

Names choose_targets(const Model& model, const Settings& settings) {
    if (!settings.loss_output.empty()) {
        if (!settings.losses.empty() || !settings.targets.empty() || !settings.loss_weights.empty()) {
            throw bad_input(
                "--loss-output takes the model's own loss; leave out --loss, --target and --loss-weight");
        }
        check_value_exists("--loss-output", settings.loss_output, model.graph());
        return {settings.loss_output};
    }
    for (const std::string& target : settings.targets) check_value_exists("--target", target, model.graph());
    Names targets = settings.targets;
    if (targets.empty()) targets = first_float_outputs(model, std::max<size_t>(settings.losses.size(), 1));
    check_heads(settings, targets.size());
    return targets;
}

void check_wrt(const Model& model, const Settings& settings) {
    const std::vector<OnnxValue>& inputs = model.graph().inputs;
    Names known;
    for (const OnnxValue& input : inputs) known.push_back(input.name);
    for (const std::string& name : settings.wrt) {
        const auto input = std::ranges::find(inputs, name, &OnnxValue::name);
        if (input == inputs.end()) {
            throw bad_input("--wrt '{}' is no input of the model; {}", name, suggestion(name, known));
        }
        if (!input->type || !is_float(input->type->dtype)) {
            throw bad_input("--wrt '{}' is not a float tensor, so it has no gradient; leave it out", name);
        }
    }
}

/// Floats take four times the room, so only the quantized weights that the settings concern get them. Version
/// 1 trained none.
Model with_latent_weights(const Model& model, const Settings& settings) {
    if (settings.ties.as_version_1 || (!trains_all(settings) && settings.train.empty())) return model;
    return model.with_latent_weights([&](const Weight& weight) {
        const auto trains = [&](const std::string& pattern) { return matches(pattern, weight); };
        const auto names = [&](const std::string& pattern) { return pattern != "*" && trains(pattern); };
        return trains_all(settings) || std::ranges::any_of(settings.train, trains) ||
               std::ranges::any_of(settings.freeze, names);
    });
}

Model with_weights_and_edits(Model model, const Settings& settings) {
    check_edits(settings);
    if (settings.new_head)
        model = model.with_new_head(head_options(settings, choose_targets(model, settings).front()));
    model = model.with_weights_found(settings.ties);
    if (!settings.lora.empty()) model = model.with_adapters(lora_options(settings));
    return with_latent_weights(model, settings).with_inputs_set(settings.set);
}

}  // namespace

ModelSetup ModelSetup::of(const ModelSource& source, Settings settings, const Log& log) {
    Model found = with_weights_and_edits(source.model, settings);
    if (!settings.has_loss(LabelKind::Gradient)) found = found.with_empty_cache();
    for (const std::string& note : found.notes()) log.note(note);
    check_wrt(found, settings);
    Names targets = found.new_head() ? Names{found.new_head()->output} : choose_targets(found, settings);
    ModelSetup setup{source, source.model.path(), found, std::move(settings), std::move(targets)};
    setup.trained = choose_trained(setup);
    return setup;
}

Module ModelSetup::module() const {
    return {model,
            targets,
            "",
            trained,
            settings.batch_norm,
            settings.activation_type(),
            example_axes_of(model.graph().inputs)};
}

Names weights_matching(const Model& model, std::string_view flag, const std::string& pattern) {
    check_pattern(flag, pattern, model.weights());
    return matching(pattern, model.weights(), Role::Parameter);
}

std::filesystem::path with_ending(const std::filesystem::path& model, std::string_view ending) {
    std::filesystem::path path = model;
    if (path.extension() == ".onnx") path.replace_extension();
    if (path.extension() == ".train" && ending != ".train.onnx") path.replace_extension();
    return path += ending;
}

}  // namespace ortrain
