#pragma once

#include "engine/train_state.h"
#include "options/fingerprint.h"
#include "recipe/watchdog.h"

namespace ortrain {

/// The validation that scored best so far.
struct Best {
    int64_t step = 0;  ///< zero before there is one
    double score = 0;  ///< higher is better
    int64_t evaluations_since = 0;
    std::string fingerprint;    ///< of the file that holds its model
    bool is_unwritten = false;  ///< there is no such file yet, and the model is the one in training
};

/// All of a checkpoint but its tensors. The position in the data, the random numbers and the learning rate
/// are functions of the step.
struct Manifest {
    int64_t step = 0;
    double loss = 0;  ///< of that step
    int64_t skipped_steps = 0;
    OptimizerProgress progress;
    Best best;
    std::optional<Watchdog> watchdog;  ///< where ortrain chose the recipe
    bool began_in_version_1 = false;   ///< and so goes on reading its model and data as that did
    bool began_before_chat_templates = false;
    Fingerprint identity;  ///< that a run must share to resume it
    Fingerprint tuning;    ///< that it may change, with a warning

    /// Versioned JSON. Text that is damaged is BadInput, and that of a newer version Unsupported.
    std::string serialize() const;
    static Manifest parse(const std::string& text);
};

}  // namespace ortrain
