#pragma once

#include <atomic>

#include "train/best_model.h"
#include "train/recipe.h"
#include "train/runner.h"

namespace ortrain {

constexpr int64_t default_synthetic_steps = 10;

/// Each path may be empty.
struct LoopOptions {
    /// With both, whichever ends first; with neither, one epoch.
    std::optional<int64_t> epochs;
    std::optional<int64_t> steps;
    RecipeFlags recipe;

    std::optional<int64_t> eval_every;  ///< steps; otherwise each epoch
    std::optional<Score> keep_best;     ///< writes the model that validates best, not the last
    std::optional<int64_t> early_stop;  ///< after so many validations that are no better. It keeps the best

    std::filesystem::path checkpoint;   ///< a folder
    std::optional<int64_t> save_every;  ///< steps; otherwise each epoch
    bool resume = false;
    std::filesystem::path init_from;

    std::filesystem::path output;   ///< otherwise <model>.trained.onnx
    std::filesystem::path adapter;  ///< a folder, for PEFT
    std::filesystem::path metrics;  ///< JSON Lines
    std::filesystem::path report;   ///< HTML

    Profile* profile = nullptr;  ///< to time the kernels of its steps

    /// Once it is not zero, the run saves a checkpoint and ends. Without a folder it makes one beside the
    /// output.
    const std::atomic<int>* interrupt = nullptr;
};

/// Steps and epochs count from 1.
struct StepReport : Runner::Trained {
    int64_t step = 0;
    int64_t steps = 0;
    int64_t epoch = 0;
    int64_t epochs = 0;
    bool ends_epoch = false;
    double learning_rate = 0;
    double milliseconds = 0;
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

    virtual void on_step(const StepReport& step) = 0;

    /// Where the job has validation data: after step 0, each epoch or so many steps, and the last step.
    virtual void on_evaluation(const StepReport& after, const Evaluation& evaluation) = 0;

    /// The steps so far are void, and step 1 comes next.
    virtual void on_restart() = 0;
};

/// Runs the job's steps and writes the trained model, unless the data is synthetic. A loss or a weight that
/// is not finite is an Error of the kind Limit, and is never saved. So is a run that changed nothing. Of
/// several ranks, the first alone writes.
RunReport train(const Job& job, const LoopOptions& options, Observer& observer, const Log& log,
                World* world = nullptr);

}  // namespace ortrain
