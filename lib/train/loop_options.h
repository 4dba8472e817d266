#pragma once

#include <atomic>

#include "recipe/recipe.h"
#include "train/training_plan.h"

namespace ortrain {

constexpr int64_t default_synthetic_steps = 10;

/// Each path may be empty.
struct LoopOptions {
    /// With both, whichever ends first; with neither, one epoch.
    std::optional<int64_t> epochs;
    std::optional<int64_t> steps;
    RecipeFlags recipe;

    std::optional<int64_t> eval_every;  ///< steps; otherwise each epoch
    std::optional<std::string>
        keep_best;                      ///< writes the model that validates best by that score, not the last
    std::optional<int64_t> early_stop;  ///< after so many validations that are no better. It keeps the best

    std::filesystem::path checkpoint;   ///< a folder
    std::optional<int64_t> save_every;  ///< steps; otherwise each epoch
    bool resume = false;
    std::filesystem::path init_from;

    std::filesystem::path output;   ///< otherwise beside the model
    std::filesystem::path adapter;  ///< a folder, for PEFT

    Profile* profile = nullptr;  ///< to time the kernels of its steps

    /// Once it is not zero, the run saves a checkpoint and ends. Without a folder it makes one beside the
    /// output.
    const std::atomic<int>* interrupt = nullptr;

    /// By which one validation is better than another, where that matters.
    std::optional<std::string> deciding_score() const {
        return keep_best || !early_stop ? keep_best : "loss";
    }
};

/// All that decides what a run does.
void declare(OptionSet& options, Settings& settings, PlanOptions& plan, LoopOptions& loop);

}  // namespace ortrain
