#include "train/best_model.h"

#include <cmath>

#include "metrics/scores.h"
#include "model/model_hash.h"

namespace ortrain {

void check_gives(const Step& step, std::string_view score) {
    if (score != "loss" && !Scores(step.heads, step.answers).gives(score))
        throw bad_input("this loss gives no {}; use --keep-best loss", score);
}

bool improve(Best& best, std::string_view score, const Evaluation& evaluation, int64_t step) {
    if (evaluation.is_empty)
        throw bad_input("every label of the validation data is ignored, so no model is best; give it labels");
    double value = score == "loss" ? -evaluation.loss : 0;
    for (const auto& [kind, number] : evaluation.scores) {
        if (kind->name == score) value = kind->goal == ScoreKind::Goal::Higher ? number : -number;
    }
    ++best.evaluations_since;
    if (!std::isfinite(value) || (best.step > 0 && value <= best.score)) return false;
    best = {.step = step, .score = value, .is_unwritten = true};
    return true;
}

std::string fingerprint_of_file(const std::filesystem::path& model) {
    return describe_model(Model::load(model).graph());
}

void check_is_best(const std::filesystem::path& model, const Best& best) {
    const bool is_there = exists(model);
    // Checkpoints of version 1 have no fingerprint.
    if (is_there && (best.fingerprint.empty() || best.fingerprint == fingerprint_of_file(model))) return;
    throw bad_input("the best model so far, of step {}, should be {}{}; put it back, or name it with -o",
                    best.step, model.string(), is_there ? ", which now holds another" : "");
}

}  // namespace ortrain
