#pragma once

#include "tasks/batch.h"

namespace ortrain {

/// A task's modules and loss in a Graph, for batches of one shape.
struct Objective {
    std::vector<Head> heads;    ///< whose weighted means add up to the loss
    std::vector<Head> answers;  ///< which the metrics score and `predict` gives; often the same

    // A task leaves the rest to build_objective().

    /// The fields that are read, the modules' weights, and the updates of their running statistics.
    Computation forward;
    std::vector<SharedRows> shared;
    Value loss;  ///< a scalar; no value for the loss "none", or without heads

    /// The loss or, without one, the answers.
    Values results() const;

    /// Every value that it computes.
    Values values() const;

    /// The same objective with each key of the map replaced.
    Objective substituted(const std::unordered_map<Value, Value>& replacements) const;

    /// Of the loss or, without one, of the targets given their gradients.
    Gradients gradients_of(Inputs wrt) const;

    /// A sentence for each head that says what its loss is.
    Names descriptions() const;
};

/// The weighted sum of the heads' means; no value for the loss "none".
Value total_loss(const std::vector<Head>& heads);

}  // namespace ortrain
