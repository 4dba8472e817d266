#pragma once

#include <chrono>

#include "train/progress.h"

namespace ortrain::cli {

/// With four digits.
std::string format_loss(double loss);

/// "loss 0.1234, macro-F1 0.974, accuracy 97.50% on 360 examples"
std::string format_evaluation(const Evaluation& evaluation);

/// "0.25 s", "4 min 05 s", "2 h 10 min"
std::string format_duration(double seconds);

/// Shows a run on stderr: a bar on a terminal, and in a pipe a line for each tenth of the run or each minute.
class Progress final : public Observer {
public:
    Progress();

    void on_step(const StepReport& step) override;
    void on_evaluation(const StepReport& after, const Evaluation& evaluation) override;
    void on_restart() override;

private:
    using Clock = std::chrono::steady_clock;

    /// The steps since progress was last shown.
    struct Stretch {
        Clock::time_point start = Clock::now();
        int64_t examples = 0;
        double loss = 0;  ///< summed over the examples
        double milliseconds = 0;
    };

    bool is_due(const StepReport& step) const;
    std::string figures(const StepReport& step) const;

    bool on_terminal_;
    int64_t seen_ = 0;         ///< steps
    Clock::time_point start_;  ///< of the second step: the first one pays for touching the arena
    Stretch stretch_;
};

}  // namespace ortrain::cli
