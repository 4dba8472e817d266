#pragma once

#include "data/column.h"
#include "data/dataset.h"
#include "train/objective.h"

namespace ortrain {

/// What the labels in the data add to the graph's evidence of a head's loss. The head is one of an objective
/// for that batch size, and `inputs` are the columns that the model reads.
LabelEvidence weigh_labels(const Head& head, int64_t batch_size, const Dataset& data,
                           std::span<const Column> inputs, const Settings& settings);

}  // namespace ortrain
