#include "model/class_metadata.h"

#include <nlohmann/json.hpp>

#include "base/wording.h"
#include "data/class_list.h"
#include "data/encoders/classes.h"
#include "data/numbers.h"
#include "data/words.h"

namespace ortrain {
namespace {

using Json = nlohmann::json;

bool is_among(std::string_view key, std::initializer_list<std::string_view> keys) {
    std::string bare = folded(key.substr(key.rfind('.') + 1));
    std::erase(bare, '_');
    return std::ranges::count(keys, bare) > 0;
}

bool names_classes(std::string_view key) {
    return is_among(key, {"names", "classes", "classnames", "classlabels", "classlist", "labels",
                          "labelnames", "labelmap", "labellist", "categories", "id2label", "label2id",
                          "idx2label", "idxtoclass", "classtoidx"});
}

bool counts_classes(std::string_view key) {
    return is_among(key, {"nc", "numclasses", "nclasses", "numlabels"});
}

/// "LABEL_0", "class0" and "0" only count the outputs.
bool are_placeholders(const Names& names) {
    for (size_t number = 0; number < names.size(); ++number) {
        const std::string name = folded(names[number]);
        const auto spells = [&](std::string_view prefix) {
            return name == fmt::format("{}{}", prefix, number);
        };
        if (!spells("") && !spells("label_") && !spells("class") && !spells("class_")) return false;
    }
    return true;
}

/// As ZipMap and the classifiers of ai.onnx.ml have them.
Names class_labels_of(const OnnxNode& node) {
    Names names;
    for (const auto& [key, attribute] : node.attributes) {
        if (!key.starts_with("classlabels_")) continue;
        if (const auto* strings = std::get_if<Names>(&attribute)) names = *strings;
        if (const auto* numbers = std::get_if<std::vector<int64_t>>(&attribute)) {
            for (const int64_t number : *numbers) names.push_back(std::to_string(number));
        }
    }
    return names;
}

bool are_outdated(const Names& old, const Names& names, std::optional<int64_t> outputs) {
    if (outputs) return true;
    if (old.size() != names.size() || names == class_numerals(std::ssize(names))) return false;
    const ClassIndex classes(old);
    for (size_t number = 0; number < names.size(); ++number) {
        if (names[number] != old[number] && classes.find(names[number]) != number) return true;
    }
    return false;
}

/// An entry that holds a whole configuration, such as a copy of config.json.
std::optional<std::string> updated_configuration(const std::string& text, const Names& names,
                                                 int64_t outputs) {
    const Json old = Json::parse(text, nullptr, false);
    if (!old.is_object()) return std::nullopt;
    Json json = old;
    for (const auto& [key, value] : old.items()) {
        if (counts_classes(key) && value.is_number()) json[key] = outputs;
        if (!names_classes(key) || !value.is_structured()) continue;
        json[key] = ClassList(value).json_of(names);
        if (names.empty()) json.erase(key);
    }
    return json == old ? std::nullopt : std::optional(json.dump());
}

}  // namespace

ClassNames published_classes(const Model& model, const ModelFiles& files, std::optional<int64_t> count) {
    std::vector<ClassNames> lists;
    const Json config = files.json("config.json");
    for (const char* key : {"id2label", "label2id", "label_names"}) {
        if (config.contains(key))
            lists.push_back({ClassList(config[key]).names(), files.find("config.json").string()});
    }
    for (const auto& [key, value] : model.metadata()) {
        if (names_classes(key))
            lists.push_back({ClassList(value).names(), fmt::format("the model's metadata {}", shown(key))});
    }
    for (const OnnxNode& node : model.graph().nodes) {
        if (node.domain == "ai.onnx.ml")
            lists.push_back({class_labels_of(node), "the model's " + node.op_type});
    }
    const auto found = std::ranges::find_if(lists, [&](const ClassNames& list) {
        return list.names.size() > 1 && (!count || count == std::ssize(list.names)) &&
               !are_placeholders(list.names);
    });
    return found == lists.end() ? ClassNames() : *found;
}

Metadata updated_class_metadata(const Metadata& metadata, const Names& names,
                                std::optional<int64_t> outputs) {
    Metadata updated;
    for (const auto& [key, value] : metadata) {
        if (key.starts_with("ortrain.")) continue;
        if (outputs && (counts_classes(key) || names_classes(key)) && read_whole_number(value) &&
            value.find(',') == std::string::npos) {
            updated[key] = std::to_string(*outputs);
        } else if (names_classes(key)) {
            const ClassList old(value);
            if (are_outdated(old.names(), names, outputs))
                updated[key] = names.empty() ? "" : old.text_of(names);
        } else if (const auto text = outputs ? updated_configuration(value, names, *outputs) : std::nullopt) {
            updated[key] = *text;
        }
    }
    return updated;
}

}  // namespace ortrain
