#pragma once

#include <cstdint>
#include <random>
#include <span>

namespace ortrain {

/// Picks each next token from its logits: the likeliest at a temperature of 0, and else at random from the
/// fewest tokens that have `top_p` of the probability (Holtzman et al., 2020).
class TokenSampler {
public:
    TokenSampler(double temperature, double top_p, uint64_t seed)
        : temperature_(temperature), top_p_(top_p), random_(seed) {}

    /// A NaN is an Error.
    int32_t pick(std::span<const float> logits);

private:
    double temperature_;
    double top_p_;
    std::mt19937_64 random_;
};

}  // namespace ortrain
