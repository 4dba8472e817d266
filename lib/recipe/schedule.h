#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <numbers>
#include <string_view>

namespace ortrain {

enum class Decay : uint8_t { Constant, Linear, Cosine };
constexpr std::array<std::string_view, 3> decay_names{"constant", "linear", "cosine"};

/// The learning rate over a run: a straight rise, then a decay that would reach zero after the last step.
struct Schedule {
    struct Warmup {
        int64_t steps = 0;
        double share = 0;  ///< of the run, in their place
    };

    double peak = 1e-3;
    Warmup warmup;
    Decay decay = Decay::Constant;

    /// Steps count from 1.
    double at(int64_t step, int64_t steps) const {
        const double rising = std::max<double>(warmup.steps, std::ceil(warmup.share * steps));
        if (step <= rising) return peak * step / rising;
        const double done = (step - 1 - rising) / (steps - rising);
        if (decay == Decay::Linear) return peak * (1 - done);
        return decay == Decay::Cosine ? peak * (1 + std::cos(std::numbers::pi * done)) / 2 : peak;
    }
};

}  // namespace ortrain
