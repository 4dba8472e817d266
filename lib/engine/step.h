#pragma once

#include "tasks/backward.h"
#include "transform/data_parallel.h"
#include "transform/used_rows.h"

/// The computations that a run is made of, and the names that it drives them by.
namespace ortrain {

/// float64 scalar inputs, beside the data. A step has those that it needs.
constexpr std::string_view step_port = "ortrain.step";
constexpr std::string_view learning_rate_port = "ortrain.learning_rate";
constexpr std::string_view head_learning_rate_port = "ortrain.head_learning_rate";
constexpr std::string_view clip_norm_port = "ortrain.clip_norm";
constexpr std::string_view loss_scale_port = "ortrain.loss_scale";
constexpr std::string_view share_port = "ortrain.share";  ///< of the batch's examples that this rank has

/// The loss from before the update and, under a loss scale, a bool that says whether there was one.
constexpr std::string_view loss_port = "loss";
constexpr std::string_view applied_port = "ortrain.applied";

/// The members of GradientSize in a row, from a step that clips.
constexpr std::string_view gradient_size_port = "ortrain.gradient_size";

/// What belongs to one head: its "total", its "prediction", or the "rows" that it shares.
std::string head_port(size_t head, std::string_view what);

/// One of the values that the frozen layers give.
constexpr std::string_view frozen_prefix = "ortrain.frozen";
std::string frozen_port(size_t index);

/// The state in which a weight's gradients add up.
std::string accumulator_name(std::string_view weight);

/// What all training steps of a task have in common, whatever their shapes.
struct StepRecipe {
    struct Trained {
        Value parameter;
        bool decays = true;
        bool is_head = false;  ///< of a new head, which has its own rate
        bool is_table = false;
        std::optional<UsedRows> used;  ///< where only those have a gradient and the optimizer's state

        /// The parameter, or those rows of it.
        Value weights() const;
    };

    Optimizer optimizer;
    DataParallel parallel;
    bool accumulates = false;
    std::vector<Trained> trained;
    std::vector<int> readiness;  ///< places among those, as the backward pass completes their gradients
    Values statistics;           ///< the running ones
    Value loss_scale;            ///< where float16 would lose the gradients without one
};

/// The loss of a part of a batch. Each head's sum is divided by its "total" over the whole batch, an input,
/// so that the parts' losses and gradients add up to the batch's.
Objective as_part(Objective objective);

/// With a frozen_port() in place of each of those values.
Objective given_frozen(const Objective& objective, Inputs frozen);

/// Gives each of them.
Computation frozen_step(const Objective& objective, Inputs frozen);

/// Gives the loss, and updates the running statistics. The other puts such a step's results back.
Computation loss_step(const Objective& objective);
Objective with_loss_step(Objective objective, Computation step);

/// Gives what the other parts need of this one: each head's "total", which reads the labels alone, and any
/// shared "rows".
Computation counting_step(const Objective& objective);

/// Updates the trained parameters, the optimizer's state and the running statistics.
Computation training_step(const StepRecipe& recipe, const Objective& objective, const Backward& backward);

/// Adds the gradients to their accumulators, and updates the running statistics.
Computation accumulating_step(const StepRecipe& recipe, const Objective& objective, const Backward& backward);

/// Takes no data: it applies the accumulators and clears them. Without any it offers zeros to the other
/// ranks.
Computation updating_step(const StepRecipe& recipe);

/// Gives what Scores adds up.
Computation evaluation_step(const Objective& objective);

/// Gives each answer's "prediction": probabilities where it has classes, and else the model's output.
Computation prediction_step(const Objective& objective);

}  // namespace ortrain
