#pragma once

#include "engine/train_state.h"

namespace ortrain {

/// Where a loss that is not finite stems from: "node 'Log_3' was the first to give NaN". It runs the training
/// step's forward pass again with every value watched, after `feed` has written the same data. Empty where
/// that loss is finite.
std::string find_nan_source(TrainState& state, const Step& step, const Controls& controls,
                            const std::function<void(const Step&, Executor&)>& feed);

}  // namespace ortrain
