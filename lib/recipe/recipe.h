#pragma once

#include "engine/train_state.h"
#include "options/fingerprint.h"
#include "recipe/schedule.h"

/// How hard a run pushes: its rates, warm-up, schedule and clipping. docs/training.md gives the reasoning.
namespace ortrain {

constexpr double usual_clip_norm = 1;

/// What the user said. With a rate, the rest is off unless given. Without one, ortrain chooses the rest.
struct RecipeFlags {
    std::optional<double> rate;
    std::optional<double> head_rate;
    std::optional<Schedule::Warmup> warmup;
    std::optional<Decay> decay;
    std::optional<double> clip_norm;
};

struct Recipe {
    Schedule schedule;
    std::optional<double> head_rate;  ///< the peak for a new head, where that is not the schedule's
    std::optional<double> clip_norm;

    /// With each flag that is given in place of its own choice.
    Recipe overridden_by(const RecipeFlags& flags) const;

    /// Steps count from 1.
    Rates at(int64_t step, int64_t steps) const;

    /// The flags that repeat it.
    std::string as_flags() const;

    /// As a checkpoint keeps it, and back. There is nothing in those that the library wrote.
    Fingerprint as_fingerprint(int64_t steps) const;
    static std::optional<Recipe> from_fingerprint(const Fingerprint& tuning);
};

/// What a recipe is chosen from.
struct Evidence {
    /// The weights that share a rate.
    struct Group {
        bool is_pretrained = false;
        double magnitude = 0;  ///< of a typical element
        int64_t elements = 1;
    };

    std::optional<Group> body;  ///< all but a new head
    std::optional<Group> head;
    bool has_adapters = false;
    bool is_convolutional = false;
    bool normalizes_batches = false;
    bool loss_is_in_nats = false;  ///< as that of classes is, so that its size means something
    bool predicts_tokens = false;
    bool ranks_answers = false;  ///< as DPO does
    bool finds_boxes = false;
    int64_t steps = 0;
    int64_t batch_size = 0;
    Optimizer optimizer;
    std::optional<Outcome> probe;  ///< of the first step, taken at the rate 0
};

Recipe choose_recipe(const Evidence& evidence);

/// "pretrained weights, a new head and 65 steps of 32 examples"
std::string describe(const Evidence& evidence);

/// With a quarter of the rates.
Recipe backed_off(Recipe recipe);

}  // namespace ortrain
