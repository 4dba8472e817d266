#include "train/best_model.h"

#include <cmath>

namespace ortrain {

void check_gives(const Step& step, Score score) {
    const auto gives = [&](std::string_view what) {
        return std::ranges::any_of(step.computation.outputs,
                                   [&](const auto& output) { return output.name.ends_with(what); });
    };
    if ((score == Score::Accuracy && !gives(".correct")) || (score == Score::MacroF1 && !gives(".predicted")))
        throw bad_input("this loss gives no {}; use --keep-best loss",
                        score_names[static_cast<size_t>(score)]);
}

bool improve(Best& best, Score score, const Evaluation& evaluation, int64_t step) {
    if (evaluation.is_empty)
        throw bad_input("every label of the validation data is ignored, so no model is best; give it labels");
    const double value =
        score == Score::Loss
            ? -evaluation.loss
            : (score == Score::Accuracy ? evaluation.accuracy : evaluation.macro_f1).value_or(0);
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
