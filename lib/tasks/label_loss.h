#pragma once

#include "data/dataset.h"
#include "data/field.h"
#include "losses/head.h"

namespace ortrain {

/// What a target's labels say of its loss.
struct LabelEvidence {
    const Loss* loss = nullptr;      ///< that they call for
    bool are_distributions = false;  ///< one-hot or soft rows, in place of class numbers
    bool has_amounts = false;        ///< numbers that can be no probabilities
};

/// The head is one of an objective for that batch size, and `inputs` are the fields that the model reads.
/// Its loss `is_open` unless the settings name it.
LabelEvidence weigh_labels(const Head& head, int64_t batch_size, const Dataset& data,
                           std::span<const Field> inputs, bool is_open);

}  // namespace ortrain
