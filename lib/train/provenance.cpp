#include "train/provenance.h"

#include <nlohmann/json.hpp>

#include "data/preprocessing.h"
#include "train/class_metadata.h"
#include "train/target_signature.h"

namespace ortrain {
namespace {

constexpr const char* loss_key = "ortrain.loss";
constexpr const char* preprocessing_key = "ortrain.preprocessing";

std::string entry_of(const Model& model, const char* key) { return model.metadata()[key]; }

// Class weights and smoothing steer training; a score on new data is the plain one.
Settings loss_of(const Task& task, std::span<const Head> heads) {
    const Settings& given = task.settings;
    Settings loss{.losses = given.losses,
                  .loss_weights = given.loss_weights,
                  .loss_output = given.loss_output,
                  .classes = {.ignored = given.classes.ignored}};
    for (const Head& head : heads) {
        if (given.losses.empty() && head.kind) loss.losses.push_back(*head.kind);
    }
    if (!given.new_head) {
        loss.targets = given.targets;
        loss.class_axis = given.class_axis;
    }
    return loss;
}

/// The classes, or else the columns that several outputs learnt.
Names output_names(const Preprocessing& settled) {
    return settled.classes.empty() && settled.label_columns.size() > 1 ? settled.label_columns
                                                                       : settled.classes;
}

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
    if (problem == "multi_label_classification") return {.losses = {LossKind::BceLogits}};
    if (problem == "regression") return {.losses = {LossKind::Mse}};
    return {};
}

bool names_a_loss(const Settings& settings) {
    return !settings.losses.empty() || !settings.loss_output.empty();
}

}  // namespace

Metadata provenance_of(const Task& task, const std::string& preprocessing, std::span<const Head> heads) {
    Metadata metadata = updated_class_metadata(
        task.model.metadata(), output_names(Preprocessing::parse(preprocessing)), task.settings.new_head);
    metadata[loss_key] = loss_of(task, heads).serialize();
    if (!preprocessing.empty() || task.model.metadata().contains(preprocessing_key))
        metadata[preprocessing_key] = preprocessing;
    return metadata;
}

bool is_trained(const Model& model) { return !entry_of(model, loss_key).empty(); }

Task load_trained(const std::filesystem::path& path, const Settings& settings, const Log& log) {
    return load_trained(Model::load(path), settings, log);
}

Task load_trained(const Model& model, const Settings& settings, const Log& log) {
    if (names_a_loss(settings) || settings.new_head || model.recipe())
        return Task::load(model, settings, log);
    Settings known = is_trained(model) ? recorded_loss(model) : published_loss(model);
    if (!settings.targets.empty() && settings.targets != known.targets)
        return Task::load(model, settings, log);
    const std::vector<double> weights = known.loss_weights;
    known.override_with(settings);
    if (known.loss_weights.empty()) known.loss_weights = weights;
    Task task = Task::load(model, known, log);
    // A record that names no loss is from before the labels had a say, when one output meant mse.
    if (is_trained(model) && !names_a_loss(known) && TargetSignature::of(task).default_loss == LossKind::Mse)
        task.settings.losses = {LossKind::Mse};
    return task;
}

std::string stored_preprocessing(const Task& task) {
    std::string stored = entry_of(task.model, preprocessing_key);
    if (stored.empty() || !task.settings.new_head) return stored;
    // The body still wants its inputs as it had them. Labels and columns of text are the new data's.
    const Preprocessing old = Preprocessing::parse(stored);
    Preprocessing kept{.image = old.image, .features = old.features};
    if (const auto& text = old.text) {
        kept.text = {.tokenizer = text->tokenizer,
                     .max_length = text->max_length,
                     .end_id = text->end_id,
                     .padding_id = text->padding_id};
    }
    return kept.to_json();
}

}  // namespace ortrain
