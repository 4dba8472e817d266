#pragma once

#include <string>

#include "graph/computation.h"

namespace ortrain {

/// Adam's running means of the gradient and of its square, after a step.
struct AdamMoments {
    Value mean;
    Value root_mean_square;
};

/// Whether the weights are float32 and many, and divide into blocks.
bool suits_8_bits(Value weights);

/// The moments, kept in a byte each and a scale for each block, after Dettmers et al. (2022). A step is still
/// one pass over the weights, and uses the new moments before they are rounded.
///
/// It adds the updates of its op::States to `updates`. They change nothing where `applies` is false.
AdamMoments moments_in_8_bits(const std::string& weight, Value gradient, std::pair<double, double> betas,
                              Value step, Value applies, std::vector<Computation::Update>& updates);

}  // namespace ortrain
