#pragma once

#include "flags/flags.h"
#include "train/job.h"

/// The flags that several commands share, and that the library takes as options.
namespace ortrain::cli {

/// Towards what a model is trained, or by what it is scored.
void add_loss_flags(Command& command, Settings& settings);

/// What is trained.
void add_weight_flags(Command& command, Settings& settings);

/// With a place for that, --batch-size takes "max" too.
void add_size_flags(Command& command, Sizes& sizes, int64_t usual_batch_size = default_batch_size,
                    bool* largest_batch = nullptr);
void add_optimizer_flags(Command& command, Optimizer& optimizer, std::optional<double>& learning_rate);
void add_provider_flags(Command& command, ProviderOptions& provider);
void add_memory_flags(Command& command, JobOptions& job);

}  // namespace ortrain::cli
