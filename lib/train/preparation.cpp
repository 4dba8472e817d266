#include "train/preparation.h"

#include "train/checkpoint.h"
#include "train/checkpoint_folder.h"
#include "train/provenance.h"

namespace ortrain {
namespace {

std::optional<Checkpoint> checkpoint_to_resume(const LoopOptions& loop) {
    const std::filesystem::path path = checkpoint_in(loop.checkpoint);
    if (!loop.resume || loop.checkpoint.empty() || !exists(path)) return std::nullopt;
    return Checkpoint::peek(path);
}

/// Version 1 chose its loss, and told parameters from constants, by other rules. Its checkpoint has the
/// results.
Task task_of_version_1(const std::filesystem::path& model, Settings settings, const Checkpoint& saved,
                       const Log& log) {
    settings.ties.as_version_1 = true;
    if (settings.losses.empty() && settings.loss_output.empty())
        settings.losses = losses_in(saved.manifest.identity);
    Task task = Task::load(model, settings, log);
    for (const Weight& weight : task.model.weights()) {
        if (!saved.tensors.contains("weights/" + weight.name)) {
            task.trained.erase(weight.name);
        } else if (weight.role == Weight::Role::Constant) {
            task.trained.insert(weight.name);
        }
    }
    return task;
}

}  // namespace

Job prepare_job(const std::filesystem::path& model, Settings settings, JobOptions options,
                const LoopOptions& loop, const Log& log) {
    const std::optional<Checkpoint> saved = checkpoint_to_resume(loop);
    if (!loop.recipe.rate && !options.optimizer.clip_norm) {
        const std::optional<Recipe> recipe =
            saved ? Recipe::from_facts(saved->manifest.tuning) : std::nullopt;
        options.optimizer.clip_norm = recipe ? recipe->clip_norm : usual_clip_norm;
    }
    options.format.as_version_1 = saved && saved->manifest.began_in_version_1;
    return Job::for_training(options.format.as_version_1
                                 ? task_of_version_1(model, std::move(settings), *saved, log)
                                 : load_trained(model, settings, log),
                             options, log);
}

}  // namespace ortrain
