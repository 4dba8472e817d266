#pragma once

#include <deque>

#include "engine/feed.h"
#include "engine/surveyor.h"
#include "tasks/reduction.h"
#include "tasks/task.h"

namespace ortrain {

struct StepOptions {
    Optimizer optimizer;
    DataParallel parallel;
    bool accumulates = false;  ///< keeps room for the gradients, as Work::Accumulate needs
    int64_t alignment = default_alignment;
    int threads = 1;  ///< for compiling. Zero: one for each core

    /// Values that make no sense are an Error.
    void check(const Task& task) const;
};

/// Marks the rows of a table that an op::Input names anywhere in the data. Returns false if they are too many
/// to be worth it.
using RowMarker = std::function<bool(Value input, std::vector<bool>& is_named)>;

/// One example's part of what the frozen layers give.
struct FrozenOutput {
    std::string origin;
    int64_t bytes = 0;

    bool operator==(const FrozenOutput&) const = default;
};

/// The programs of one task. They agree on where its state lies, so they can take turns in one arena.
class ProgramCache {
public:
    /// The task is settled.
    ProgramCache(TaskPtr task, const StepOptions& options, std::shared_ptr<Provider> provider);

    /// Comes first, with a batch that is the same on all ranks. It says what the loss is and, for
    /// training, chooses the weights that gradients reach.
    /// With `mark_rows`, rows that the data never names get no optimizer state.
    void begin(const BatchSpec& typical, Work work, const Log& log, const RowMarker& mark_rows = nullptr);

    /// The same arguments give the same Step, which lasts. Work::Update takes an empty batch.
    const Step& add(Work work, BatchSpec batch = {});

    /// Whether add() would find such a step.
    bool has(Work work, const BatchSpec& batch) { return by_key_.contains(key_of(work, batch)); }

    /// Null where the tokens of that work cannot be packed, and BatchSpec::halvings then means nothing.
    const Surveyor* surveyor(Work work, BatchSpec batch);

    /// What BatchSpec::reads_frozen would read. Nothing where that cannot be had.
    std::vector<FrozenOutput> frozen_outputs(Work work, const BatchSpec& batch);

    /// Those that were added since the last call. The first call fixes the state, so it comes after a step of
    /// each kind of work that will be done.
    void compile();

    /// Takes back the latest new step, which nothing has run.
    void remove_last();

    /// Compiles a step again, giving up time until it fits.
    void economise(const Step& step, const Excess& excess, bool may_split);

    const std::deque<Step>& all() const { return steps_; }
    const Step& largest() const;

    /// op::Parameter and op::State nodes, in the arena's order.
    const Values& state() const { return state_; }

    int64_t state_bytes() const;

    /// How many of those, from the first, are frozen weights that may be mapped from the model's files.
    size_t mapped_state() const { return mapped_state_; }

    /// Of the typical batch.
    size_t head_count() const { return typical_->objective.heads.size(); }
    const Head& first_answer() const { return typical_->objective.answers.front(); }

    /// The most that compiling one step took while it lasted.
    int64_t compiling_bytes() const { return compiling_bytes_; }

    /// The most that a survey takes, beside the arena.
    int64_t survey_bytes() const;

    const Task& task() const { return *task_; }
    const StepRecipe& recipe() const { return recipe_; }
    const Graph& graph() const { return graph_; }
    const std::shared_ptr<Provider>& provider() const { return provider_; }

private:
    enum class Mode : uint8_t { Training, Evaluation, Prediction };

    struct Traced {
        Objective objective;
        Values data;
        bool draws = false;  ///< random numbers
        std::optional<Backward> backward;
        std::optional<Values> frozen;
    };

    /// With nothing in it that makes no difference to the step.
    using Key = std::pair<Work, BatchSpec>;

    static Mode mode_of(Work work);
    static ObjectiveOptions options_for(const BatchSpec& batch, Mode mode);
    Reduction find_reduction(BatchSpec batch, Mode mode) const;
    Traced& trace(BatchSpec batch, Mode mode);
    Traced trace_model(const BatchSpec& batch, Mode mode);
    Traced trace_after_frozen(BatchSpec batch, Mode mode);
    const Values& frozen_of(const BatchSpec& batch, Mode mode);
    const Backward& backward_of(Traced& traced) const;
    void choose_trained(const Objective& objective, const Backward& backward, const RowMarker& mark_rows);
    std::optional<UsedRows> used_rows(const Backward::Gradient& table, bool decays,
                                      const RowMarker& mark_rows);
    Key key_of(Work work, BatchSpec batch);
    Computation forward_of(Work work, const BatchSpec& batch);
    Computation compute(Work work, const BatchSpec& batch);
    void lay_out_state();
    DType activation_type(Work work, bool shares_rows) const;
    Program draft(const Step& step) const;

    TaskPtr task_;
    StepRecipe recipe_;
    int64_t alignment_;
    int threads_;
    int64_t compiling_bytes_ = 0;
    std::shared_ptr<Provider> provider_;
    Graph graph_;
    Values state_;
    size_t mapped_state_ = 0;
    int64_t typical_examples_ = 0;
    const Traced* typical_ = nullptr;
    std::optional<Reduction> own_loss_;
    std::map<std::pair<BatchSpec, Mode>, Traced> traced_;
    std::deque<Step> steps_;
    std::map<Key, const Step*> by_key_;
    std::map<Key, std::optional<Surveyor>> surveyors_;
};

}  // namespace ortrain
