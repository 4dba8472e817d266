#include "model/provenance.h"

#include <nlohmann/json.hpp>

#include "data/preprocessing.h"
#include "model/class_metadata.h"

namespace ortrain {
namespace {

constexpr const char* loss_key = "ortrain.loss";
constexpr const char* inputs_key = "ortrain.inputs";
constexpr const char* preprocessing_key = "ortrain.preprocessing";

std::string entry_of(const Model& model, const char* key) { return model.metadata()[key]; }

Settings recorded_loss(const Model& model) {
    try {
        return Settings::parse(entry_of(model, loss_key));
    } catch (const Error& error) {
        throw Error(error.fault(),
                    fmt::format("{}: its metadata '{}' is damaged, or from a newer ortrain; give --loss",
                                model.path().string(), loss_key));
    }
}

Settings published_loss(const Model& model) {
    const nlohmann::json problem = ModelFiles(model.path()).json("config.json")["problem_type"];
    if (problem == "multi_label_classification") return {.losses = {&bce_logits_loss}};
    if (problem == "regression") return {.losses = {&mse_loss}};
    return {};
}

}  // namespace

Names output_names(const std::string& preprocessing) {
    const Preprocessing settled = Preprocessing::parse(preprocessing);
    return settled.classes.empty() && settled.label_columns.size() > 1 ? settled.label_columns
                                                                       : settled.classes;
}

Metadata provenance_of(const ModelSetup& setup, const Settings& loss, const std::string& preprocessing) {
    Metadata metadata =
        updated_class_metadata(setup.model.metadata(), output_names(preprocessing), setup.settings.new_head);
    metadata[loss_key] = loss.serialize();
    metadata[inputs_key] = setup.settings.set.empty() ? "" : Settings{.set = setup.settings.set}.serialize();
    if (!preprocessing.empty() || setup.model.metadata().contains(preprocessing_key))
        metadata[preprocessing_key] = preprocessing;
    return metadata;
}

bool is_trained(const Model& model) { return !entry_of(model, loss_key).empty(); }

Settings known_loss(const Model& model) {
    return is_trained(model) ? recorded_loss(model) : published_loss(model);
}

std::map<std::string, double> recorded_inputs(const Model& model) {
    const std::string entry = entry_of(model, inputs_key);
    try {
        return (entry.empty() ? Settings() : Settings::parse(entry)).set;
    } catch (const Error& error) {
        throw Error(error.fault(),
                    fmt::format("{}: its metadata '{}' is damaged, or from a newer ortrain; remove it",
                                model.path().string(), inputs_key));
    }
}

std::string stored_preprocessing(const ModelSetup& setup) {
    std::string stored = entry_of(setup.model, preprocessing_key);
    if (stored.empty() || !setup.settings.new_head) return stored;
    // The body still wants its inputs as it had them. Labels and columns of text are the new data's.
    const Preprocessing old = Preprocessing::parse(stored);
    Preprocessing kept{.image = old.image, .features = old.features, .sound = old.sound};
    if (const auto& text = old.text) {
        kept.text = {.tokenizer = text->tokenizer,
                     .max_length = text->max_length,
                     .end_id = text->end_id,
                     .padding_id = text->padding_id};
    }
    return kept.to_json();
}

}  // namespace ortrain
