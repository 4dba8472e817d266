#include "model/adapter.h"

#include <nlohmann/json.hpp>

#include "formats/safetensors.h"
#include "model/edits.h"
#include "model/pretrained.h"
#include "onnx/weights/values.h"
#include "ort/adapter.h"

namespace ortrain {
namespace {

namespace fs = std::filesystem;

/// PEFT's key for a tensor of the model that it wraps.
std::string key(const std::string& module, std::string_view member) {
    return fmt::format("base_model.model.{}.{}", module, member);
}

constexpr std::string_view remedy =
    "narrow --lora, or name an .onnx_adapter file for ONNX Runtime alone, or leave out --save-adapter and "
    "use the trained model";

Error nameless(const std::string& weight) {
    return bad_input("--save-adapter needs the one PyTorch module of '{}', which the model does not name; {}",
                     weight, remedy);
}

Error ignored(const std::string& module, std::string_view why) {
    return bad_input("PEFT would ignore an adapter of '{}', which {}; {}", module, why, remedy);
}

/// The name that PyTorch has for it.
const std::string& own_name(const Weight& weight) {
    return weight.recovered_name.empty() ? weight.name : weight.recovered_name;
}

/// nn.MultiheadAttention reads the weight of its out_proj and never calls it, so PEFT's wrapper would not
/// run.
bool is_never_called(const std::string& module, const Model& model) {
    constexpr std::string_view member = "out_proj";
    if (!module.ends_with(member)) return false;
    const std::string parent = module.substr(0, module.size() - member.size());
    return std::ranges::any_of(model.weights(), [&](const Weight& weight) {
        return own_name(weight) == parent + "in_proj_weight" || own_name(weight) == parent + "in_proj_bias";
    });
}

/// The head that goes with the adapters. One that the model came with does only where it is trained.
std::optional<NewHead> saved_head(const ModelSetup& setup) {
    const std::optional<NewHead> head = head_to_learn(setup.model, setup.targets);
    const auto is_trained = [&](const std::string& name) { return setup.trained.contains(name); };
    return head && (setup.model.new_head() || std::ranges::any_of(head->tensors(), is_trained))
               ? head
               : std::nullopt;
}

/// PEFT takes every module whose name ends as the head's for one to save, such as DistilBERT's
/// pre_classifier.
bool is_namesake(const std::string& module, const NewHead& head) {
    return !head.module.empty() && module != head.module && module.ends_with(head.module);
}

/// It fails without their tensors. An exporter renames a linear layer's weight only to transpose it.
void add_namesakes(const Model& model, const NewHead& head, Arrays& arrays) {
    for (const Weight& weight : model.weights()) {
        const std::string& name = own_name(weight);
        const size_t dot = name.rfind('.');
        if (dot == std::string::npos || !is_namesake(name.substr(0, dot), head)) continue;
        const bool is_turned = name != weight.name && weight.value.rank() == 2;
        arrays[key(name.substr(0, dot), name.substr(dot + 1))] =
            is_turned ? transposed(weight.value) : weight.value;
    }
}

/// GPT-2's Conv1D is the one layer of PyTorch's whose own weight has a row for each input.
bool is_conv1d(const Adapter& adapter) {
    const Adapter::Holder& holder = adapter.holders.front();
    return !holder.by_rows && holder.name == adapter.module + ".weight";
}

std::string configuration(const ModelSetup& setup) {
    const std::vector<Adapter>& adapters = setup.model.adapters();
    const LoraOptions options = lora_options(setup.settings);
    const auto whole_alpha = static_cast<int64_t>(std::min(options.alpha, 1e15));
    nlohmann::json json{{"peft_type", "LORA"},
                        {"r", options.rank},
                        {"lora_alpha", options.alpha},
                        {"lora_dropout", 0.0},
                        {"bias", "none"},
                        {"fan_in_fan_out", std::ranges::all_of(adapters, is_conv1d)},
                        {"inference_mode", true}};
    if (static_cast<double>(whole_alpha) == options.alpha) json["lora_alpha"] = whole_alpha;
    for (const Adapter& adapter : adapters) json["target_modules"].push_back(adapter.module);
    if (const std::optional<NewHead> head = saved_head(setup)) json["modules_to_save"] = Names{head->module};
    return json.dump(2, ' ', false, nlohmann::json::error_handler_t::replace) + "\n";
}

Arrays tensors(const ModelSetup& setup, const std::map<std::string, Tensor>& trained) {
    const auto value = [&](const std::string& name) {
        return trained.contains(name) ? trained.at(name) : setup.model.graph().initializers.at(name);
    };
    Arrays arrays;
    for (const Adapter& adapter : setup.model.adapters()) {
        Tensor& a = arrays[key(adapter.module, "lora_A.weight")] = transposed(value(adapter.a));
        Tensor& b = arrays[key(adapter.module, "lora_B.weight")] = transposed(value(adapter.b));
        if (adapter.kernel.empty()) continue;
        Extents shape = adapter.kernel;
        shape[0] = a.shape()[0];
        a = a.reshaped(shape);
        shape = b.shape();
        shape.resize(a.rank(), 1);
        b = b.reshaped(shape);
    }
    if (const std::optional<NewHead> head = saved_head(setup)) {
        const Tensor weight = value(head->weight);
        arrays[key(head->module, "weight")] = head->by_rows ? weight : transposed(weight);
        if (!head->bias.empty()) {
            const Tensor bias = value(head->bias);
            arrays[key(head->module, "bias")] = bias.reshaped({bias.size()});
        }
        add_namesakes(setup.model, *head, arrays);
    }
    return arrays;
}

void check_for_peft(const ModelSetup& setup) {
    const std::optional<NewHead> head = saved_head(setup);
    std::set<std::string> others = setup.trained;
    std::set<std::string> modules;
    for (const Adapter& adapter : setup.model.adapters()) {
        if (adapter.module.empty() || !modules.insert(adapter.module).second)
            throw nameless(adapter.holders.front().name);
        if (is_never_called(adapter.module, setup.model))
            throw ignored(adapter.module, "nn.MultiheadAttention does not call");
        if (head && is_namesake(adapter.module, *head))
            throw ignored(adapter.module, "it takes for the new head");
        others.erase(adapter.a);
        others.erase(adapter.b);
    }
    if (head) {
        if (head->module.empty()) throw nameless(head->weight);
        others.erase(head->weight);
        others.erase(head->bias);
    }
    if (others.empty()) return;
    throw bad_input(
        "--save-adapter holds only adapters and a new head, but --train also trains {}; leave out one of the "
        "two",
        quoted_list({others.begin(), others.end()}));
}

void save_for_peft(const ModelSetup& setup, const std::map<std::string, Tensor>& trained,
                   const fs::path& folder) {
    AtomicFile config(folder / "adapter_config.json");
    config.write(configuration(setup));
    write_safetensors(folder / "adapter_model.safetensors", tensors(setup, trained), {{"format", "pt"}});
    config.commit();
}

bool is_for_ort_alone(const fs::path& path) { return path.extension() == ".onnx_adapter"; }

fs::path ort_adapter_in(const fs::path& path) {
    return is_for_ort_alone(path) ? path : path / "adapter.onnx_adapter";
}

fs::path base_model_of(const fs::path& path) { return ort_adapter_in(path).replace_extension(".base.onnx"); }

}  // namespace

void prepare_adapter(const ModelSetup& setup, const fs::path& path) {
    if (setup.model.adapters().empty())
        throw bad_input("--save-adapter writes what --lora trains; add --lora, or leave it out");
    if (std::error_code absent; fs::equivalent(base_model_of(path), setup.path, absent))
        throw bad_input("--save-adapter would replace {}; give it another name", setup.path.string());
    if (!is_for_ort_alone(path)) {
        check_for_peft(setup);
        std::error_code failure;
        fs::create_directories(path, failure);
        if (failure) {
            throw bad_input("cannot make the folder {}: {}; choose another for --save-adapter", path.string(),
                            failure.message());
        }
    }
    const AtomicFile trial(ort_adapter_in(path));
}

bool save_adapter(const ModelSetup& setup, const std::map<std::string, Tensor>& trained,
                  const Metadata& metadata, const fs::path& path) {
    if (!is_for_ort_alone(path)) save_for_peft(setup, trained, path);
    const std::map<std::string, Tensor> inputs =
        setup.model.save_adaptable(base_model_of(path), trained, metadata);
    if (!inputs.empty()) write_ort_adapter(ort_adapter_in(path), inputs);
    return !inputs.empty();
}

}  // namespace ortrain
