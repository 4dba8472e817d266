#pragma once

#include "model/model_setup.h"

namespace ortrain {

/// What the model alone tells of its first target. It is read once, before the data, to say what labels to
/// look for.
struct Signature {
    std::optional<int64_t> classes;  ///< the extent of its class axis, unless the data decides that
    const Loss* default_loss = &cross_entropy_loss;  ///< where neither the settings nor the labels name one

    static Signature of(const ModelSetup& setup);
};

}  // namespace ortrain
