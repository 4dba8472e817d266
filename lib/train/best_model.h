#pragma once

#include "checkpoint/manifest.h"
#include "engine/program_cache.h"
#include "metrics/evaluation.h"

/// Which validation was best, and whether the file that should hold its model still does.
namespace ortrain {

/// A score that this evaluation step does not give is an Error.
void check_gives(const Step& step, std::string_view score);

/// Counts a validation after that step. Returns whether it is the best so far.
bool improve(Best& best, std::string_view score, const Evaluation& evaluation, int64_t step);

/// For Best::fingerprint.
std::string fingerprint_of_file(const std::filesystem::path& model);

/// A file that is missing, or holds another model, is an Error.
void check_is_best(const std::filesystem::path& model, const Best& best);

}  // namespace ortrain
