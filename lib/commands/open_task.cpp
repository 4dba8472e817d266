#include "commands/open_task.h"

#include "data/read_records.h"
#include "data/sources/array_files.h"
#include "grad/edited_graph.h"
#include "model/provenance.h"
#include "model/signature.h"
#include "tasks/registry.h"
#include "tasks/supervised.h"

namespace ortrain {
namespace {

ModelSetup from_training_graph(const Model& graph, const Model::Recipe& recipe, const Settings& settings,
                               const Log& log) {
    Settings stored;
    try {
        stored = Settings::parse(recipe.settings);
    } catch (const Error& error) {
        throw error.within(graph.path().string());
    }
    check_unedited(graph, recipe.source, stored);
    stored.override_with(settings);
    ModelSetup setup = ModelSetup::of({recipe.source}, std::move(stored), log);
    setup.path = graph.path();
    return setup;
}

bool asks_for_another(const Settings& settings, const Settings& known) {
    const std::string_view task =
        known.losses.empty() || !known.task.empty() ? known.task : task_of(*known.losses.front());
    return (!settings.targets.empty() && settings.targets != known.targets) ||
           (!settings.task.empty() && settings.task != task);
}

/// An input that no flag sets is left to a file of arrays that has it, and a scalar there sets it. Otherwise
/// it stays as it was in training.
Settings with_inputs_set(Settings settings, const Model& model, const std::filesystem::path& data) {
    std::map<std::string, double> known = recorded_inputs(model);
    const auto is_scalar = [&](const OnnxValue& input) {
        return input.type && input.type->shape.empty() && !settings.set.contains(input.name);
    };
    const std::vector<OnnxValue>& inputs = model.graph().inputs;
    std::error_code ignored;
    const bool may_tell =
        (!known.empty() || std::ranges::any_of(inputs, is_scalar)) && is_regular_file(data, ignored);
    if (const std::optional<Contents> file =
            may_tell ? read_array_files(data, DataUse::Training) : std::nullopt) {
        for (const OnnxValue& input : inputs) {
            const auto array = file->arrays.find(input.name);
            if (array == file->arrays.end()) continue;
            known.erase(input.name);
            if (is_scalar(input) && array->second.size() > 0) known[input.name] = array->second.number();
        }
    }
    settings.set.merge(known);
    return settings;
}

}  // namespace

ModelSetup open_setup(const ModelSource& source, const Settings& settings, const Log& log) {
    const Model& model = source.model;
    if (const std::optional<Model::Recipe> recipe = model.recipe())
        return from_training_graph(model, *recipe, settings, log);
    if (settings.names_a_loss() || settings.new_head) return ModelSetup::of(source, settings, log);

    Settings known = known_loss(model);
    if (asks_for_another(settings, known)) return ModelSetup::of(source, settings, log);
    const std::vector<double> weights = known.loss_weights;
    known.override_with(settings);
    if (known.loss_weights.empty()) known.loss_weights = weights;
    ModelSetup setup = ModelSetup::of(source, known, log);
    // A record that names no loss is from before the labels had a say, when one output meant mse.
    if (is_trained(model) && !known.names_a_loss() && known.task.empty() &&
        Signature::of(setup).default_loss == &mse_loss)
        setup.settings.losses = {&mse_loss};
    return setup;
}

TaskPtr open_task(const ModelSource& source, const Settings& settings, const Log& log) {
    return make_task(open_setup(source, with_inputs_set(settings, source.model, {}), log));
}

TaskPtr open_task(const ModelSource& source, const Settings& settings, const std::filesystem::path& data,
                  const DataOptions& format, const Log& log) {
    ModelSetup setup = open_setup(source, with_inputs_set(settings, source.model, data), log);
    if (!settings.task.empty() || settings.names_a_loss() || source.model.recipe() ||
        !format.text_columns.empty() || !format.response_column.empty())
        return make_task(std::move(setup));
    return make_task(std::move(setup), [&] { return peek_columns(data, format); });
}

}  // namespace ortrain
