#pragma once

#include "model/model_setup.h"

namespace ortrain {

/// Refuses a training graph that has no digest, and does not compute what its recipe's source and settings
/// do. Model::recipe() refuses an edited one that has a digest.
void check_unedited(const Model& training_graph, const Model& source, const Settings& settings);

}  // namespace ortrain
