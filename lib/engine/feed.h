#pragma once

#include <functional>

#include "engine/batch_spec.h"
#include "engine/work.h"
#include "runtime/executor.h"

namespace ortrain {

/// Examples that go through the model at once, wherever they come from.
struct Feed {
    BatchSpec spec;
    std::vector<int64_t> rows;  ///< which tell them from those of other feeds

    /// Writes the step's data. It may be asked for several steps.
    std::function<void(const Step&, Executor&)> write;
};

/// One rank's parts of a batch. It has none where the batch is too small to go round.
struct FedBatch {
    int64_t examples = 0;  ///< of all ranks
    std::vector<Feed> parts;
    bool accumulates = false;       ///< its parts' gradients, before one update
    bool finds_nan_source = false;  ///< where the loss is not finite, which takes a larger arena
};

}  // namespace ortrain
