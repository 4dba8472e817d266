#include "train/preparation.h"

#include "train/checkpoint.h"
#include "train/checkpoint_folder.h"

namespace ortrain {
namespace {

std::optional<Manifest> manifest_to_resume(const LoopOptions& loop) {
    const std::filesystem::path path = checkpoint_in(loop.checkpoint);
    if (!loop.resume || loop.checkpoint.empty() || !exists(path)) return std::nullopt;
    return Checkpoint::peek(path);
}

}  // namespace

void prepare_for_loop(const LoopOptions& loop, Settings& settings, JobOptions& job) {
    const std::optional<Manifest> saved = manifest_to_resume(loop);
    if (!loop.recipe.rate && !job.optimizer.clip_norm) {
        const std::optional<Recipe> recipe = saved ? Recipe::from_facts(saved->tuning) : std::nullopt;
        job.optimizer.clip_norm = recipe ? recipe->clip_norm : usual_clip_norm;
    }
    if (!saved || !saved->began_in_version_1) return;
    job.format.as_version_1 = true;
    if (settings.losses.empty() && settings.loss_output.empty()) settings.losses = losses_in(saved->identity);
}

}  // namespace ortrain
