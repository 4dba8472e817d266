#pragma once

#include "data/column.h"
#include "train/objective.h"

/// Larger batches for a model that was exported for one example.
namespace ortrain {

/// Freed if the examples of a freed batch provably never meet, and each comes out as it does alone; and else
/// Accumulated. Says which.
Batching choose_batching(const Task& task, std::span<const ColumnSpec> examples, const Log& log);

/// The objective of one example, added up over a batch. Each of its inputs gains the batch on axis 0.
Objective accumulate(const Objective& single, int64_t batch_size);

}  // namespace ortrain
