#pragma once

#include <memory>

#include "data/options.h"
#include "inputs/pass.h"
#include "runtime/providers.h"

namespace ortrain {

/// The work that a plan may leave out, where the graph and the data allow. Results differ only by rounding.
struct Shortcuts {
    bool packs_tokens = true;
    bool runs_frozen_layers_once = true;
    bool skips_unused_rows = true;
};

/// Everything beside the task that decides what is compiled, and so how much memory a run takes.
struct PlanOptions {
    std::filesystem::path data;  ///< empty for synthetic data
    std::filesystem::path validation_data;
    std::optional<double> validation_split;
    DataOptions format;
    uint64_t seed = 0;
    Sizes sizes;
    int64_t accumulated = 1;  ///< parts of each rank's share of a batch
    Optimizer optimizer;
    DataParallel parallel;
    ProviderOptions provider;
    int64_t alignment = default_alignment;

    /// Steps give up time to stay within it. A run that cannot is an Error of the kind Limit.
    std::optional<int64_t> max_memory;

    /// Takes the largest batch that fits that, or else the machine, and gives up nothing for it.
    bool largest_batch = false;

    Shortcuts shortcuts;

    /// The run's, which say how often it will see each example.
    std::optional<int64_t> epochs;
    std::optional<int64_t> steps;
};

/// The options of where and in how much memory a trainer works.
void declare_machine_options(OptionSet& options, PlanOptions& plan);

/// A task fitted to its data, and compiled for every shape that it will meet. It has allocated no arena yet,
/// so `plan` stops here.
class TrainingPlan {
public:
    /// At full speed, whatever the budget: see memory_budget.h.
    static TrainingPlan for_training(const TaskPtr& task, const PlanOptions& options, const Log& log);

    /// Has no training pass, and evaluates or predicts on `options.data`.
    static TrainingPlan for_inference(const TaskPtr& task, Work work, const PlanOptions& options,
                                      const Log& log);

    /// Predicts on examples that have been read already, in this process alone.
    static TrainingPlan for_prediction(Examples examples, PlanOptions options);

    const Task& task() const { return programs_->task(); }
    const ProgramCache& programs() const { return *programs_; }
    const std::shared_ptr<ProgramCache>& shared_programs() const { return programs_; }
    const PlanOptions& options() const { return options_; }
    const std::optional<Pass>& training() const { return training_; }
    const std::optional<Pass>& inference() const { return inference_; }

    /// On the largest part of a full batch.
    const Step& main_step() const { return programs_->all().front(); }

    /// Every file that it reads, which no output may take the place of.
    std::vector<std::filesystem::path> files() const;

    /// The same plan for that rank, with another batch size or number of parts, and no budget.
    TrainingPlan with_batch(int64_t batch_size, int64_t accumulated, int rank) const;

    /// Whether any pass takes that shortcut, and the same plan where none does.
    bool packs_tokens() const;
    bool runs_frozen_layers_once() const;
    TrainingPlan without(bool Shortcuts::* shortcut) const;

    /// Those for training and for inference, and those that run their frozen layers.
    std::vector<const Pass*> passes() const;

private:
    TrainingPlan(const Task& task, const PlanOptions& options);

    StepOptions step_options() const;
    void build(std::optional<Examples> training, std::optional<Examples> held_out, Work work, const Log& log);
    Pass plan_training(Examples examples, const Log& log);
    Pass plan_inference(Examples examples, Work work, const Log& log);
    void add_steps(Pass& pass);
    bool repays_running_frozen_layers_once(const Pass& pass) const;

    PlanOptions options_;
    std::shared_ptr<ProgramCache> programs_;
    std::optional<Pass> training_;
    std::optional<Pass> inference_;
};

}  // namespace ortrain
