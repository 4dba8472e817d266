#pragma once

#include <string>

#include "metrics/evaluation.h"
#include "recipe/recipe.h"

namespace ortrain {

/// Tells when a run has gone wrong, by the geometric means of its loss and its gradient over windows of
/// steps. A checkpoint stores its members.
struct Watchdog {
    static Watchdog for_run(const Evidence& evidence);

    /// What went wrong, such as "the loss rose from 0.2 to 1.6". Empty where all is well.
    std::string on_step(const Outcome& outcome, int64_t steps_left);

    /// Likewise, against the validation from before the first step.
    std::string on_evaluation(const Evaluation& evaluation) const;

    /// Forgets the steps so far, for another attempt.
    void restart();

    int64_t window = 0;  ///< in steps
    bool loss_is_in_nats = false;
    bool may_collapse = false;  ///< it has trained features to lose
    double loss_before = 0;     ///< of the first batch, where that is large enough to go by
    double accuracy_before = 0;
    double validation_loss_before = 0;
    int64_t restarts = 0;
    int64_t failed_step = 0;  ///< at which the last attempt ended

    /// Of one attempt.
    struct Course {
        int64_t steps = 0;
        double log_loss = 0;  ///< summed over this window
        double log_slope = 0;
        double first_loss = 0;  ///< of the first window
        double first_slope = 0;
        double least_loss = 0;
        int64_t bad_windows = 0;  ///< in a row
    };
    Course course;

private:
    std::string judge(double loss, double slope) const;
};

}  // namespace ortrain
