#pragma once

#include "engine/loss_scale.h"
#include "engine/profile.h"
#include "engine/program_cache.h"
#include "runtime/executor.h"

namespace ortrain {

/// What the optimizer is told for one update.
struct Rates {
    double learning_rate = 0;
    std::optional<double> head_learning_rate;  ///< for a new head; otherwise the same
    std::optional<double> clip_norm;           ///< otherwise the optimizer's own
};

/// What a step is told, beside its data.
struct Controls {
    int64_t step = 0;  ///< decides the random numbers, with the seed
    Rates rates;
    std::span<const double> totals;  ///< for a part of a batch: each head's, over the whole
    double share = 1;                ///< of the batch's examples that this rank has
    Profile* profile = nullptr;
};

struct Outcome {
    double loss = 0;  ///< from before the update
    std::optional<double> loss_scale;
    bool skipped = false;           ///< because a gradient overflowed
    GradientSize<double> gradient;  ///< zeros, unless the step clips
};

/// What the optimizer remembers outside the arena.
struct OptimizerProgress {
    int64_t updates = 0;  ///< that were applied
    LossScale scale;
};

/// An arena with the weights and the optimizer's state as they stand, and the steps at work in it. The
/// programs and the World must outlive it.
class TrainState {
public:
    TrainState(const ProgramCache& programs, uint64_t seed, World* world = nullptr);
    TrainState(const TrainState&) = delete;
    TrainState& operator=(const TrainState&) = delete;

    /// To write a step's data and read its outputs. A step that needs a larger arena gets one, and other
    /// executors then end.
    Executor& executor(const Step& step);

    /// For a step that is about to end.
    void forget(const Step& step);

    /// Once its data is written.
    Outcome run(const Step& step, const Controls& controls = {});

    /// A piece of state by its label. It may be the arena's own, which the next step changes.
    Tensor state(std::string_view label) const;

    /// From floats of any type, in the state's shape.
    void set_state(const std::string& label, const Tensor& tensor);

    /// The weights that may differ from the model's: trained, running statistics, or set.
    const std::set<std::string>& changed_names() const { return changed_; }
    std::map<std::string, Tensor> changed_weights() const;

    OptimizerProgress& progress() { return progress_; }
    const ProgramCache& programs() const { return programs_; }
    World* world() const { return world_; }

private:
    void write_controls(const Step& step, const Controls& controls, Executor& executor);
    void grow(const Step& step);
    Executor& any_executor() const { return *executors_.begin()->second; }

    const ProgramCache& programs_;
    World* world_;
    std::unique_ptr<Arena> arena_;
    std::unique_ptr<Collectives> collectives_;
    std::map<const Step*, std::unique_ptr<Executor>> executors_;
    std::set<std::string> changed_;
    OptimizerProgress progress_;
    Tensor loss_;
    Tensor number_{DType::F64, {}};
    Tensor applied_{DType::Bool, {}};
    Tensor gradient_size_{DType::F64, {3}};
    Tensor random_key_{DType::I64, {2}};
};

}  // namespace ortrain
