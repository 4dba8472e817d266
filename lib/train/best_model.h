#pragma once

#include "train/manifest.h"
#include "train/scores.h"

/// Which validation was best, and whether the file that should hold its model still does.
namespace ortrain {

/// What makes one validation better than another.
enum class Score : uint8_t { Loss, Accuracy, MacroF1 };
constexpr std::array<std::string_view, 3> score_names{"loss", "accuracy", "macro-f1"};

/// A score that this evaluation step does not give is an Error.
void check_gives(const Step& step, Score score);

/// Counts a validation after that step. Returns whether it is the best so far.
bool improve(Best& best, Score score, const Evaluation& evaluation, int64_t step);

/// For Best::fingerprint.
std::string fingerprint_of_file(const std::filesystem::path& model);

/// A file that is missing, or holds another model, is an Error.
void check_is_best(const std::filesystem::path& model, const Best& best);

}  // namespace ortrain
