#pragma once

#include <deque>

#include "runtime/budget.h"
#include "train/own_loss.h"
#include "train/step.h"

namespace ortrain {

/// One for each computation of step.h.
enum class Work : uint8_t { Train, Accumulate, Update, Count, Evaluate, Predict };

/// All that sets one batch's programs apart from another's.
struct BatchSpec {
    std::map<std::string, Extents> shapes;  ///< of the model's needed inputs, with the examples on axis 0
    std::set<std::string> offered;          ///< the arrays that the data has
    Batching batching = Batching::AsDeclared;

    /// Where it is a part of a larger batch, its place there. It then draws that batch's random numbers, and
    /// takes its totals.
    std::optional<int64_t> first_example;

    int64_t examples() const { return shapes.empty() ? 0 : shapes.begin()->second.front(); }
    auto operator<=>(const BatchSpec&) const = default;
};

/// Some work on batches of one shape.
struct Step : Fitted {
    Work work = Work::Train;
    int64_t batch_size = 0;
    std::vector<Head> heads;
    Values data;  ///< the op::Inputs that a batch fills: the model's, and the labels
    Computation computation;
};

struct StepOptions {
    Optimizer optimizer;
    DataParallel parallel;
    bool accumulates = false;  ///< keeps room for the gradients, as Work::Accumulate needs
    int64_t alignment = default_alignment;
};

/// The programs of one task. They agree on where its state lies, so they can take turns in one arena.
class Steps {
public:
    Steps(Task task, const StepOptions& options, std::shared_ptr<Provider> provider);

    /// Comes first, with a batch that is the same on all ranks. It chooses the losses and, if it `trains`,
    /// the weights that gradients reach, and says which.
    void settle(const BatchSpec& typical, bool trains, const Log& log);

    /// The same arguments give the same Step, which lasts. Work::Update takes an empty batch.
    const Step& add(Work work, BatchSpec batch = {});

    /// Those that were added since the last call. The first call fixes the state, so it comes after a step of
    /// each kind of work that will be done.
    void compile();

    /// Takes back the latest new step, which nothing has run.
    void remove_last();

    /// Compiles a step again, giving up time until it fits.
    void economise(const Step& step, const Excess& excess);

    const std::deque<Step>& all() const { return steps_; }
    const Step& largest() const;

    /// op::Parameter and op::State nodes, in the arena's order.
    const Values& state() const { return state_; }

    /// How many of those, from the first, are frozen weights that may be mapped from the model's files.
    size_t mapped_state() const { return mapped_state_; }

    const Task& task() const { return task_; }
    const StepRecipe& recipe() const { return recipe_; }
    const Graph& graph() const { return graph_; }
    const std::shared_ptr<Provider>& provider() const { return provider_; }

private:
    struct Traced {
        Objective objective;
        Values data;
        bool draws = false;  ///< random numbers
        std::optional<Backward> backward;
    };

    Traced& trace(BatchSpec batch, bool inference);
    const Backward& backward_of(Traced& traced) const;
    void choose_trained(const Objective& objective, const Backward& backward);
    Computation compute(Work work, Traced& traced) const;
    void lay_out_state();
    Program draft(const Step& step) const;

    Task task_;
    StepRecipe recipe_;
    int64_t alignment_;
    std::shared_ptr<Provider> provider_;
    Graph graph_;
    Values state_;
    size_t mapped_state_ = 0;
    int64_t typical_examples_ = 0;
    std::optional<Reduction> own_loss_;
    std::map<std::pair<BatchSpec, bool>, Traced> traced_;
    std::deque<Step> steps_;
    std::map<std::pair<Work, BatchSpec>, const Step*> by_purpose_;
};

}  // namespace ortrain
