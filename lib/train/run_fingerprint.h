#pragma once

#include "options/fingerprint.h"
#include "train/loop_options.h"

namespace ortrain {

/// The options that are declared with just that level, as the run has them.
Fingerprint options_matched(const TrainingPlan& plan, const LoopOptions& loop, Match level);

/// What a resumed run must share: those options, the model, the loss, what is trained, and whatever decides
/// which examples each step sees. It reads every weight, and all the data.
Fingerprint identity_of(const TrainingPlan& plan, const LoopOptions& loop);

/// Those that an identity names, if they are not the model's own.
std::vector<const Loss*> losses_in(const Fingerprint& identity);

/// Whether the run kept none for the rows of a table that its data never names.
bool has_no_state_for_unused_rows(const Fingerprint& identity);

}  // namespace ortrain
