#pragma once

#include "recipe/recipe.h"
#include "train/trainer.h"

/// What a run tells of itself.
namespace ortrain {

/// Steps and epochs count from 1.
struct StepReport : Trainer::Trained {
    int64_t step = 0;
    int64_t steps = 0;
    int64_t epoch = 0;
    int64_t epochs = 0;
    bool ends_epoch = false;
    double learning_rate = 0;
    double milliseconds = 0;
    double data_seconds = 0;  ///< of those, spent gathering the examples or waiting for that
};

struct RunReport {
    StepReport last;
    int64_t resumed_steps = 0;  ///< that earlier runs took
    int64_t examples = 0;       ///< in this run's steps together
    int64_t skipped_steps = 0;
    int ranks = 1;
    double seconds = 0;
    double data_seconds = 0;  ///< of those, that steps waited for their examples
    int64_t planned_bytes = 0;
    std::optional<int64_t> measured_bytes;  ///< the peak of the whole process; nothing for a device
    Recipe recipe;
    int64_t restarts = 0;                         ///< with lower rates
    std::optional<Evaluation> evaluation_before;  ///< of the first step, if this run took that
    std::optional<Evaluation> evaluation;         ///< of the model that was written, if this run scored it
    std::optional<int64_t> best_step;
    bool stopped_early = false;
    bool interrupted = false;
    std::filesystem::path output;      ///< empty where no model was written
    std::filesystem::path checkpoint;  ///< the folder to which an interrupted run saved
};

/// Hears of a run as it goes.
class Observer {
public:
    virtual ~Observer() = default;

    /// Once nothing else can refuse the run, and before its arena is made.
    virtual void on_start(int64_t /*resumed_steps*/) {}

    virtual void on_step(const StepReport& step) = 0;

    /// Where the plan has validation data: after step 0, each epoch or so many steps, and the last step.
    virtual void on_evaluation(const StepReport& after, const Evaluation& evaluation) = 0;

    /// The steps so far are void, and step 1 comes next.
    virtual void on_restart() = 0;
};

}  // namespace ortrain
