#pragma once

#include "engine/feed.h"
#include "engine/train_state.h"
#include "metrics/scores.h"
#include "train/frozen_store.h"
#include "train/training_plan.h"

namespace ortrain {

/// A task's weights and optimizer at work, under the binary and the library alike. A step that no plan
/// foresaw is compiled when its shape is first met. All ranks make the same calls, and a call that is
/// refused has changed nothing.
class Trainer {
public:
    /// With the plan's programs. The World must outlive it.
    explicit Trainer(const TrainingPlan& plan, Log log = {}, World* world = nullptr);

    /// For batches that are handed over one by one. The options name no data and no ranks, and their sizes
    /// are those of the batch that it prepares for.
    Trainer(const TaskPtr& task, PlanOptions options, Log log);

    /// Puts the weights and the optimizer back as they began. What the frozen layers gave is kept.
    void restart();

    /// For a plan that runs them once, before any step and whenever their weights have been set. The plan
    /// must outlive the trainer. Returns false if it was told to stop.
    bool run_frozen_layers(const TrainingPlan& plan, const std::function<bool()>& should_stop);

    struct Trained : Outcome {
        int64_t examples = 0;    ///< of all ranks
        std::string nan_source;  ///< of a loss that is not finite, where one process could find it
    };

    /// A whole step: loss, gradients and update. Steps count from 1, and with the seed decide the random
    /// numbers.
    Trained train(const FedBatch& batch, int64_t step, const Rates& rates, Profile* profile = nullptr);

    /// Adds the gradients of `scale` times the batch's loss to those that wait. Gives that loss unscaled.
    double accumulate(Feed batch, int64_t step, double scale);

    /// Both end the wait of the gradients that were accumulated or written.
    void update(const Rates& rates);
    void zero_gradients();

    /// Only trained weights have one. It may be the arena's own, which the next step changes.
    Tensor gradient(const std::string& weight) const;
    void set_gradients(const Arrays& gradients);

    Evaluation evaluate(const Feed& batch);
    Evaluation evaluate(const Pass& pass);

    /// Each answer by its target. Where the loss has classes these are probabilities.
    Arrays predict(const Feed& batch);
    Arrays predict(const Pass& pass);

    /// The first answer for each example in turn, without keeping any.
    void predict_each(const Pass& pass, const AnswerSink& sink);

    TrainState& state() { return *state_; }
    const TrainState& state() const { return *state_; }
    const ProgramCache& programs() const { return *programs_; }
    const TaskPtr& task() const { return task_; }

private:
    /// What the parts of a batch need of each other.
    struct Census {
        std::vector<double> totals;  ///< of each head
        std::string rows;            ///< for each example in turn, its row of each SharedRows
    };

    std::shared_ptr<ProgramCache> compile_typical(const std::optional<BatchSpec>& part) const;
    void make_room_for_gradients(const BatchSpec& part);
    void hold_to_budget(ProgramCache& programs, const Step& step) const;
    const Step& step_for(Work work, const BatchSpec& spec = {});
    Feed completed(Work work, const Feed& feed);
    const Executor& run(Work work, const Feed& feed, const Controls& controls = {});
    Outcome execute(const Step& step, const Controls& controls);
    Census take_census(std::span<const Feed> parts, int64_t step);
    void score(const Feed& batch, Scores& scores, double times = 1);
    double loss_scale() const;

    TaskPtr task_;
    PlanOptions options_;
    Log log_;
    BatchSpec typical_;
    std::shared_ptr<ProgramCache> programs_;
    std::unique_ptr<TrainState> state_;  ///< which refers to the programs
    std::optional<FrozenStore> frozen_for_training_;
    std::optional<FrozenStore> frozen_for_evaluation_;
    bool gradients_wait_ = false;
};

}  // namespace ortrain
